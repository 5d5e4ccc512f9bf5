"""examples/magnet_controller.py, in a closed loop with pose_node and a simulated capsule."""

import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped, TwistStamped
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.ros.messages import header
from capsule_pose_ros.ros.origin import NO_ORIGIN

CONTROLLER = Path(__file__).parents[2] / "examples" / "magnet_controller.py"
STEP_S = 0.04
MAX_COMMAND_AGE_S = 0.15
# A network camera's stamps are too fresh by the quickest delivery so far.
STAMP_ERROR_S = 0.2
# Nodes introduce themselves on this DDS topic, and no reader matches a writer of another ownership.
NAMELESS = """<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
<publisher profile_name="ros_discovery_info"><qos><ownership><kind>EXCLUSIVE</kind></ownership></qos></publisher>
</profiles>"""


def velocity_of(command):
    return np.array([command.twist.linear.x, command.twist.linear.y, command.twist.linear.z])


class Controller:
    """The example at its defaults, but for an age that a loaded machine can meet."""

    def __init__(self, lab, max_age_s=0.7, **parameters):
        self.lab, self.commands, self._max_age_s = lab, lab.listen(TwistStamped, "magnet/velocity"), max_age_s
        self.process = lab.run(sys.executable, CONTROLLER, *lab.ros_arguments(max_age_s=max_age_s, **parameters))

    def wait_until_it_steers(self):
        self.lab.wait_for_later(self.commands, time.time_ns())
        self.lab.wait(lambda: velocity_of(self.commands[-1]).any())

    def assert_that_it_holds(self, seconds):
        """From when the poses of the images so far have grown too old."""
        since_ns = time.time_ns() + (self._max_age_s + STAMP_ERROR_S) * 1e9
        commands = self.lab.wait_for_later(self.commands, since_ns, int(50 * seconds))
        assert not any(velocity_of(each).any() for each in commands)

    def has_steered(self):
        return any(velocity_of(command).any() for command in self.commands)


def test_it_follows_a_path_and_holds_when_the_lens_the_camera_or_the_node_fails(lab, make_camera, clip):
    start = clip.truth.pose(0)
    waypoints_m = start.apply(np.array([[0.004, 0, 0], [0.004, 0.004, 0], [0, 0, -0.003]]))
    controller = Controller(lab, 0.3, world_frame_id="sim_phantom", waypoints_m=waypoints_m.ravel().tolist())
    commands, camera = controller.commands, make_camera()
    visited_m, faults = [start.position_m], set()

    def step():
        # Like a real magnet's driver, it does not go on with the last command of a controller that has stalled.
        is_fresh = commands and time.time_ns() - stamp_ns(commands[-1].header.stamp) < MAX_COMMAND_AGE_S * 1e9
        visited_m.append(visited_m[-1] + (STEP_S * velocity_of(commands[-1]) if is_fresh else 0))
        image_bgr = clip.capsule.renderer.render(Pose(start.rotation, visited_m[-1]), len(visited_m) * STEP_S)
        if "unplugged" not in faults:
            camera.send(image_bgr=image_bgr // 50 if "covered" in faults else image_bgr)

    node = lab.start("pose_node")
    lab.repeat(step, STEP_S)
    for waypoint_m in waypoints_m:
        lab.wait(lambda waypoint_m=waypoint_m: np.linalg.norm(np.array(visited_m) - waypoint_m, axis=1).min() < 0.002)

    for fault in ("covered", "unplugged"):
        controller.wait_until_it_steers()
        faults.add(fault)
        lab.wait_for_more(visited_m)
        controller.assert_that_it_holds(0.3)
        faults.clear()
    controller.wait_until_it_steers()
    node.stop(signal.SIGKILL)
    controller.assert_that_it_holds(0.3)
    lab.start("pose_node")
    controller.wait_until_it_steers()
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
        ({"frame_id": "unscaled_map_1"}, "unscaled_map_1, not phantom"),
        ({"age_s": 9}, "too old"),
        ({"sigma_m": 0.002}, "too uncertain"),
    ):
        lab.wait(lambda: commands and velocity_of(commands[-1]) == pytest.approx([-0.01, 0, 0]))
        pose.update(fault)
        lab.wait(lambda reason=reason: reason in controller.output and not velocity_of(commands[-1]).any())
        pose.update(sound)
    untied = lab.run(sys.executable, CONTROLLER, *lab.ros_arguments(world_frame_id="capsule_map"))
    assert "not tied to the magnet" in lab.refusal(untied)


def test_it_never_steers_by_a_replayed_run(lab, run_folder, rig_model):
    controller, poses = Controller(lab, 30.0), lab.listen(PoseStamped, "capsule/pose")
    lab.command("localize", source=run_folder, model=rig_model, loop=True, world_frame_id="phantom")
    lab.wait(lambda: "replay_phantom, not phantom" in controller.process.output and len(poses) > 60)
    assert not controller.has_steered()
    assert (np.diff(list(lab.by_stamp(poses))) > 0).all()


def test_nodes_started_one_by_one_follow_the_cameras_origin(lab, run_folder, live_camera):
    controller, poses = Controller(lab, 30.0), lab.listen(PoseStamped, "capsule/pose")
    lab.start("pose_node", model=live_camera.arguments["model"], world_frame_id="phantom")
    for arguments, frame_id in (
        ({"source": run_folder, "loop": True}, "replay_phantom"),
        ({}, "sim_phantom"),
        (live_camera.arguments, "phantom"),
    ):
        assert not controller.has_steered()
        started_ns = time.time_ns()
        camera = lab.start("camera_node", **arguments)
        lab.wait_for_later(poses, started_ns, 10)
        if frame_id == "phantom":
            lab.wait(controller.has_steered)
        # A killed camera stays listed beside the next one.
        camera.stop(signal.SIGKILL)
        assert {pose.header.frame_id for stamp, pose in lab.by_stamp(poses).items() if stamp > started_ns} == {frame_id}


@pytest.mark.parametrize("player", ["clock", "name", "old stamps"])
def test_it_never_steers_by_a_bag_that_another_node_plays(lab, make_camera, rig_model, player):
    controller, camera = Controller(lab, 1e6), make_camera()
    clock = lab.node.create_publisher(Clock, "/clock", 1)
    if player == "name":
        node = lab.other_node("rosbag2_player")
        lab.node.destroy_publisher(camera.images)
        camera.images = node.create_publisher(camera.images.msg_type, "camera/image_raw", 5)

    def play(message, _):
        message.header.stamp.sec -= 3600 * (player == "old stamps")
        clock.publish(Clock(clock=message.header.stamp))
        return message

    camera.change = play
    camera.stream()
    lab.command("localize", camera="none", model=rig_model, use_sim_time=player == "clock", max_age_s=0)
    lab.wait(lambda: "replay_phantom, not phantom" in controller.process.output)
    assert not controller.has_steered()


def test_it_never_steers_by_a_player_whose_name_has_not_arrived(lab, run_folder, rig_model):
    """The player's stamps are fresh, and it says nothing of its origin. Only its name would give it away."""
    profile = lab.folder / "nameless.xml"
    profile.write_text(NAMELESS)
    controller, poses = Controller(lab, 1e6), lab.listen(PoseStamped, "capsule/pose")
    statuses = lab.listen(DiagnosticStatus, "capsule/status")
    lab.start("pose_node", model=rig_model)
    player = lab.node_command("camera_node", source=run_folder, loop=True, publish_tf=False)
    remaps = "-r", "__node:=rosbag2_player", "-r", "camera/origin:=unheard"
    lab.run(*player, *remaps, FASTRTPS_DEFAULT_PROFILES_FILE=str(profile))
    # Four seconds of heartbeats: time alone must not make it a live camera.
    lab.wait(lambda: poses or sum(NO_ORIGIN in status.message for status in statuses) > 80)
    assert not poses and not controller.has_steered()


def test_a_later_graph_is_refused_and_a_second_publisher_stops_the_magnet(lab, live_camera, run_folder, make_camera):
    controller, poses = Controller(lab), lab.listen(PoseStamped, "capsule/pose")
    statuses = lab.listen(DiagnosticStatus, "capsule/status")
    lab.command("localize", **live_camera.arguments)
    controller.wait_until_it_steers()
    for arguments in ({"source": run_folder, "model": live_camera.arguments["model"]}, {"camera": "none"}):
        assert "published already" in lab.refusal(lab.command("localize", **arguments))
    assert not any("conflict" in status.message for status in statuses)

    def assert_conflict(topic, *publishers):
        named = re.compile(f"{topic} has a second publisher .*{lab.namespace}/probe")
        lab.wait(lambda: statuses and named.search(statuses[-1].message))
        controller.assert_that_it_holds(0.5)
        for publisher in publishers:
            lab.node.destroy_publisher(publisher)
        controller.wait_until_it_steers()

    intruder = make_camera()
    for _ in range(20):
        intruder.send()
        time.sleep(0.03)
    lab.node.destroy_publisher(intruder.infos)
    assert_conflict("camera/image_raw", intruder.images)
    assert not set(intruder.truth) & set(lab.by_stamp(poses))
    assert_conflict("camera/camera_info", lab.node.create_publisher(intruder.infos.msg_type, "camera/camera_info", 1))
    assert_conflict("capsule/odometry", lab.node.create_publisher(Odometry, "capsule/odometry", 1))
    assert {pose.header.frame_id for pose in poses} == {"phantom"}


def test_it_holds_while_a_link_lags_behind(lab, live_camera):
    controller = Controller(lab)
    lab.command("localize", **live_camera.arguments, max_age_s=0.5)
    controller.wait_until_it_steers()
    live_camera.lag_s = 1.0
    controller.assert_that_it_holds(5)
    live_camera.lag_s = 0.0
    controller.wait_until_it_steers()


def test_it_holds_when_the_motion_in_an_unmeasured_latency_is_too_much_for_it(lab, live_camera):
    controller = lab.run(sys.executable, CONTROLLER, *lab.ros_arguments(max_age_s=30.0, max_bound_m=0.001))
    lab.command("localize", **live_camera.arguments | {"rig": ""}, unmeasured_latency_s=2, rotation_tolerance_rad=1)
    lab.wait(lambda: "too uncertain" in controller.output)
