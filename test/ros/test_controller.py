"""examples/magnet_controller.py, in a closed loop with pose_node and a simulated capsule."""

import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.ros.messages import header

CONTROLLER = Path(__file__).parents[2] / "examples" / "magnet_controller.py"
STEP_S = 0.04


def velocity_of(command):
    return np.array([command.twist.linear.x, command.twist.linear.y, command.twist.linear.z])


def test_it_follows_a_path_and_holds_when_the_lens_the_camera_or_the_node_fails(lab, make_camera, clip):
    start = clip.truth.pose(0)
    waypoints_m = start.apply(np.array([[0.004, 0, 0], [0.004, 0.004, 0], [0, 0, -0.003]]))
    commands, camera = lab.listen(TwistStamped, "magnet/velocity"), make_camera()
    visited_m, faults = [start.position_m], set()

    def step():
        visited_m.append(visited_m[-1] + (STEP_S * velocity_of(commands[-1]) if commands else 0))
        image_bgr = clip.capsule.renderer.render(Pose(start.rotation, visited_m[-1]), len(visited_m) * STEP_S)
        if "unplugged" not in faults:
            camera.send(image_bgr=image_bgr // 50 if "covered" in faults else image_bgr)

    def wait_until_it_steers():
        lab.wait(lambda: commands and velocity_of(commands[-1]).any())

    def assert_that_it_holds():
        lab.wait(lambda: len(commands) > 25 and not any(velocity_of(command).any() for command in commands[-25:]))
        assert not any(velocity_of(command).any() for command in lab.wait_for_more(commands, 10))

    node = lab.start("pose_node")
    settings = {"world_frame_id": "sim_phantom", "max_age_s": 0.3, "waypoints_m": waypoints_m.ravel().tolist()}
    lab.run(sys.executable, CONTROLLER, *lab.ros_arguments(**settings))
    lab.repeat(step, STEP_S)
    for waypoint_m in waypoints_m:
        lab.wait(lambda waypoint_m=waypoint_m: np.linalg.norm(np.array(visited_m) - waypoint_m, axis=1).min() < 0.002)

    for fault in ("covered", "unplugged"):
        wait_until_it_steers()
        faults.add(fault)
        assert_that_it_holds()
        faults.clear()
    wait_until_it_steers()
    node.kill()
    assert_that_it_holds()
    lab.start("pose_node")
    wait_until_it_steers()
    lab.wait(lambda: np.linalg.norm(visited_m[-1] - waypoints_m[-1]) < 0.002)
    assert np.linalg.norm(np.array(visited_m) - start.position_m, axis=1).max() < 0.012


def test_it_holds_for_another_frame_an_old_stamp_and_a_wide_covariance(lab):
    commands, publisher = (
        lab.listen(TwistStamped, "magnet/velocity"),
        lab.node.create_publisher(Odometry, "capsule/odometry", 1),
    )
    sound = {"frame_id": "phantom", "age_s": 0, "sigma_m": 0.0001}
    pose = dict(sound)

    def publish():
        message = Odometry(header=header(time.time_ns() - pose["age_s"] * 10**9, pose["frame_id"]))
        message.pose.pose.position.x, message.pose.covariance = 0.05, (np.eye(6) * pose["sigma_m"] ** 2).ravel()
        publisher.publish(message)

    lab.repeat(publish, 0.02)
    controller = lab.run(sys.executable, CONTROLLER, *lab.ros_arguments(max_age_s=5.0))
    for fault, reason in (
        ({"frame_id": "sim_phantom"}, "not phantom"),
        ({"age_s": 9}, "too old"),
        ({"sigma_m": 0.002}, "too uncertain"),
    ):
        lab.wait(lambda: commands and velocity_of(commands[-1]) == pytest.approx([-0.01, 0, 0]))
        pose.update(fault)
        lab.wait(lambda reason=reason: reason in controller.output and not velocity_of(commands[-1]).any())
        pose.update(sound)
