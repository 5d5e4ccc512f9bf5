"""A lab for each test, and cameras to put in it. Both are in test/support.

Discovery can take seconds, messages on two topics arrive in any order, and a busy node skips frames. So a test waits
for what it asserts, judges a message by its stamp, and uses `Camera.step` where it needs one particular frame.
"""

import json
import shutil

import pytest
from ros_cameras import Camera, Clip, MjpegServer
from ros_lab import Lab

from capsule_pose_ros.formats.model import find_model
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID


@pytest.fixture(scope="session")
def rig_model(tmp_path_factory):
    """The shipped model, as if it had been trained on a rig."""
    folder = shutil.copytree(find_model("phantom"), tmp_path_factory.mktemp("models") / "rig_model")
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"world_frame_id": "phantom"}))
    return folder


@pytest.fixture
def live_camera(lab, clip, rig_model):
    camera = MjpegServer(lab, clip, rig_model)
    yield camera
    camera.server.close()


@pytest.fixture(scope="session")
def compiled(clip):
    """No node should have to compile while a test, or another node, waits for it."""
    pytest.importorskip("rclpy")
    pytest.importorskip("tf2_msgs")
    from capsule_pose_ros.localization.warm_up import load_kernels

    load_kernels(mapping=True)


@pytest.fixture
def lab(tmp_path, compiled, no_pauses):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
    assert not [process.output for process in lab.processes if "Traceback" in process.output]


@pytest.fixture(scope="session")
def clip():
    return Clip.film(44)


@pytest.fixture(scope="session")
def run_folder(clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "café run: 1"
    write_run(folder, clip.capsule.camera, clip.frames, clip.truth, SIMULATED_WORLD_FRAME_ID)
    return folder


@pytest.fixture(scope="session")
def stereo_clip():
    return Clip.film(24, baseline_m=0.004)


@pytest.fixture
def make_camera(lab, clip):
    return lambda **options: Camera(lab, clip, **options)
