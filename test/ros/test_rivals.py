"""Two graphs, and second publishers. What they do to a controller is in test_controller.py."""

import os
import sys
import time

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.ros.rivals import SETTLE_S


def test_two_drivers_of_one_name_are_told_from_a_restarted_one(lab, make_camera):
    poses, statuses = lab.listen(PoseStamped, "capsule/pose"), lab.listen(DiagnosticStatus, "capsule/status")
    lab.start("pose_node")
    first, second = make_camera().stream(), make_camera()
    lab.node.destroy_publisher(second.images)
    lab.node.destroy_publisher(second.infos)
    lab.wait(lambda: len(poses) > 10)
    second.images = lab.other_node("probe").create_publisher(Image, "camera/image_raw", 5)
    second.infos = first.infos
    second.stream(0.05)
    lab.wait(lambda: statuses and "camera/image_raw has a second publisher" in statuses[-1].message)
    time.sleep(2 * SETTLE_S)
    assert not set(second.truth) & set(lab.by_stamp(poses))
    first.period_s = None
    lab.wait(lambda: set(second.truth) & set(lab.by_stamp(poses)))


def test_the_demo_refuses_to_start_beside_a_camera(lab):
    camera = lab.run(sys.executable, "-m", "capsule_pose_ros.cli.nodes", "camera_node")
    lab.wait(lambda: "camera_node]" in camera.output)
    (line,) = lab.refusal(lab.run(sys.executable, "-m", "capsule_pose_ros", "demo")).splitlines()
    assert "/camera/image_raw is published already" in line


def test_namespaces_have_tf_frames_of_their_own_and_a_shared_one_is_refused(lab):
    static = lab.listen(TFMessage, "/tf_static", LATCHED)
    shared = f"link_{os.getpid()}"

    def start(name, **arguments):
        return lab.command("localize", camera="none", namespace=f"{lab.namespace}/{name}", **arguments)

    def frames():
        return {(each.header.frame_id, each.child_frame_id) for message in static for each in message.transforms}

    start("a")
    lab.wait(lambda: (lab.frame("a/capsule_link"), lab.frame("a/camera_optical_frame")) in frames())
    start("b", link_frame_id=shared)
    lab.wait(lambda: (shared, lab.frame("b/camera_optical_frame")) in frames())
    assert f"The TF frame {shared} is published already" in lab.refusal(start("c", link_frame_id=f"/{shared}"))


def test_a_replays_truth_has_the_replays_frame_and_stops_beside_a_second_one(lab, run_folder):
    truths, diagnostics = lab.listen(PoseStamped, "mocap/pose"), lab.diagnostics("mocap_node")
    lab.listen(Image, "camera/image_raw", 1)
    lab.start("mocap_node")
    lab.start("camera_node", source=run_folder, loop=True)
    for topic in ("camera/truth", "mocap/pose"):
        lab.wait_for_later(truths, time.time_ns(), 10)
        intruder = lab.node.create_publisher(PoseStamped, topic, 1)
        lab.wait(lambda topic=topic: f"{topic} has a second publisher" in diagnostics["message"])
        named_ns = time.time_ns()
        time.sleep(1)
        assert max(lab.by_stamp(truths)) < named_ns
        lab.node.destroy_publisher(intruder)
    assert {truth.header.frame_id for truth in truths} == {"replay_phantom"}
