"""The launch files, through the real `ros2 launch`. They run where the package is built with colcon and sourced."""

import os
import shutil
import signal

import pytest

pytest.importorskip("launch_ros")

from ament_index_python import get_resources
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Float64

from capsule_pose_ros.formats.recording import read_recording

if not shutil.which("ros2") or "capsule_pose_ros" not in get_resources("packages"):
    pytest.skip("needs `colcon build`, and its setup.bash sourced", allow_module_level=True)


def launch(lab, file, **arguments):
    return lab.run("ros2", "launch", "capsule_pose_ros", file, *lab.launch_arguments(**arguments))


def test_localize_runs_the_simulator_restarts_a_killed_node_and_ends_on_ctrl_c(lab):
    errors = lab.listen(Float64, "mocap/position_error")
    process = launch(lab, "localize.launch.py")
    assert max(error.data for error in lab.wait_for_more(errors, 20)) < 0.005
    line = next(line for line in process.output.splitlines() if "pose_node" in line and "with pid" in line)
    os.kill(int(line.rpartition("[")[2].strip("]")), signal.SIGKILL)
    lab.wait(lambda: process.output.count("Ready with") == 2)
    lab.wait_for_more(errors, 20)
    assert process.stop() == 0
    assert process.output.count("finished cleanly") == 3


def test_replay_localizes_a_bag_at_its_recorded_stamps(lab, run_folder):
    bag = lab.folder / "café bag: 1"
    assert lab.command("record", bag, source=run_folder).wait() == 0
    (lab.folder / "params.yaml").write_text("camera_node:\n  ros__parameters:\n    loop: true\n")
    poses = lab.listen(PoseStamped, "capsule/pose")
    process = launch(lab, "replay.launch.py", bag=bag, params_file=lab.folder / "params.yaml")
    stamps_ns = {frame.stamp_ns for frame in read_recording(bag).frames()}
    assert set(lab.by_stamp(lab.wait_for_more(poses, len(stamps_ns) + 1))) <= stamps_ns
    assert process.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"source": "/dev/video99"}, "knows only the simulated stomach"), ({"mocap": "/tf"}, "Add body:=FRAME")],
)
def test_bad_input_ends_the_launch_with_its_cause(lab, arguments, cause):
    process = launch(lab, "localize.launch.py", **arguments)
    assert process.wait() == 1
    assert process.output.count(cause) == 1
