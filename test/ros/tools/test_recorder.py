import re
import signal
import time

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Float64

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.bag import Bag
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.formats.recording import read_recording
from capsule_pose_ros.ros.node import best_effort
from capsule_pose_ros.simulation.natnet_server import NatNetServer


def counts_in(bag):
    return {topic.split("/", 2)[-1]: count for topic, count in Bag(bag).counts.items()}


def test_a_recorded_run_replays_on_its_own_time_and_a_loop_resets_the_trail(lab, run_folder, clip):
    bag = lab.folder / "bag"
    recorder = lab.command("record", bag, source=run_folder, camera_xyz_m="[0.01, 0, 0]")
    assert recorder.wait() == 0
    recording = read_recording(bag)
    # Not `frames`, which leaves out one that a stall has made so late that its stamp looks wrong.
    stamps_ns = [stamp_ns(image.header.stamp) for image in recording.bag.messages(recording.image_topic)]
    assert f"Recorded {len(stamps_ns)} frames" in recorder.output
    assert recording.camera.matrix == pytest.approx(clip.capsule.camera.matrix)

    poses, paths = lab.listen(PoseStamped, "capsule/pose"), lab.listen(Path, "capsule/path")
    clocks, errors = lab.listen(Clock, "/clock", best_effort(100)), lab.listen(Float64, "mocap/position_error")
    lab.command("localize", source=bag, use_sim_time=True, loop=True)

    def rewinds():
        return (np.diff([stamp_ns(pose.header.stamp) for pose in list(poses)]) < 0).sum()

    lab.wait(lambda: rewinds() >= 2 and paths and clocks and errors)
    assert {pose.header.frame_id for pose in poses} == {"replay_sim_phantom"}
    assert max(error.data for error in errors) < 0.005
    assert set(lab.by_stamp(poses)) <= set(stamps_ns)
    assert stamp_ns(clocks[-1].clock) in stamps_ns
    for path in list(paths):
        assert (np.diff([stamp_ns(pose.header.stamp) for pose in path.poses]) > 0).all()


def test_a_killed_recorder_leaves_a_bag_with_all_but_the_last_second(lab):
    bag = lab.folder / "bag"
    recorder = lab.command("record", bag)
    lab.wait(lambda: len(re.findall(r"and [1-9]\d* mocap", recorder.output)) >= 3)
    recorder.stop(signal.SIGKILL)
    shown = [int(count) for count in re.findall(r"(\d+) frames", recorder.output)]
    counts = counts_in(bag)
    assert counts["camera/image_raw"] >= shown[-2]
    assert min(counts[topic] for topic in ("camera/camera_info", "mocap/raw/capsule", "camera/latency")) > 0
    assert sum(1 for _ in Bag(bag).messages(read_recording(bag).image_topic)) >= shown[-2]


def test_an_uncalibrated_rigid_body_is_recorded_raw_and_not_as_truth(lab, make_camera):
    bag = lab.folder / "bag"
    make_camera(qos=best_effort(5)).stream()
    with NatNetServer({"rod": lambda _: Pose.identity()}) as server:
        recorder = lab.command("record", bag, camera="none", mocap=server.address)
        lab.wait(lambda: re.search(r"and [1-9]\d+ mocap", recorder.output))
        assert recorder.stop(signal.SIGTERM) == 0
    counts = counts_in(bag)
    assert counts["camera/image_raw"] > 0
    assert counts["mocap/raw/capsule"] > 0
    assert "mocap/pose" not in counts


def test_an_existing_recording_is_never_overwritten(lab, run_folder):
    recorder = lab.command("record", run_folder, "--seconds", 1)
    assert recorder.wait() == 1
    assert "already exists" in recorder.output


def test_a_phantom_that_was_never_tracked_fails_the_recording(lab, make_camera):
    make_camera().stream()
    with NatNetServer({"rod": lambda _: Pose.identity()}) as server:
        settings = {"camera": "none", "mocap": server.address, "body": "rod", "phantom_body": "phantm"}
        recorder = lab.command("record", lab.folder / "bag", **settings)
        lab.wait(lambda: re.search(r"and [1-9]\d+ mocap", recorder.output))
        assert recorder.stop(signal.SIGTERM) == 1
    assert "no mocap/raw/phantom" in recorder.output


def test_the_simulator_is_recorded_whatever_phantom_the_parameters_name(lab):
    assert lab.command("record", lab.folder / "bag", "--seconds", 1, phantom_body="phantom").wait() == 0


def test_record_refuses_to_start_beside_the_simulator(lab, live_camera):
    lab.start_camera()
    recorder = lab.command("record", lab.folder / "bag", "--seconds", 1, **live_camera.arguments)
    (line,) = lab.refusal(recorder).splitlines()
    assert "camera/image_raw is published already" in line
    assert not (lab.folder / "bag").exists()


def test_no_frame_of_a_second_camera_is_saved(lab, make_camera, live_camera):
    recorder = lab.command("record", lab.folder / "bag", camera="none")
    lab.start("camera_node", **live_camera.arguments)
    lab.wait(lambda: "GB free" in recorder.output)
    intruder = make_camera().stream()
    assert f"second publisher ({lab.namespace}/camera_node and " in lab.refusal(recorder).splitlines()[-1]
    stamps_ns = {frame.stamp_ns for frame in read_recording(lab.folder / "bag").frames()}
    assert stamps_ns
    assert not stamps_ns & set(intruder.truth)


def test_a_camera_that_takes_the_place_of_the_first_is_not_saved(lab, live_camera):
    recorder = lab.command("record", lab.folder / "bag", camera="none")
    camera = lab.start("camera_node", **live_camera.arguments)
    lab.wait(lambda: "GB free" in recorder.output)
    assert camera.stop() == 0
    swapped_ns = time.time_ns()
    lab.start("camera_node")
    assert "(simulation)" in lab.refusal(recorder)
    assert max(frame.stamp_ns for frame in read_recording(lab.folder / "bag").frames()) < swapped_ns
