from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from capsule_pose_ros.core.camera import RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.camera_yaml import format_camera, read_camera
from capsule_pose_ros.formats.run import read_run, write_run
from capsule_pose_ros.formats.stereo import format_stereo, read_right_camera

LEFT_T_RIGHT = Pose.from_rotvec([0.004, 0.0002, -0.0001], [0.02, -0.05, 0.03])


@pytest.fixture
def right(camera):
    return RightCamera(replace(camera, fx=30.5, cx=16.0), LEFT_T_RIGHT)


@pytest.fixture
def pairs(frames):
    """The right camera misses the third frame."""
    return [replace(frame, right_bgr=None if row == 2 else 255 - frame.image_bgr) for row, frame in enumerate(frames)]


@pytest.fixture
def folder(tmp_path, camera, right, pairs):
    write_run(tmp_path / "run", camera, pairs, None, "phantom", ".png", right)
    return tmp_path / "run"


def assert_pairs(found, right, pairs):
    assert found.right.camera == right.camera
    assert found.right.left_T_right.matrix == pytest.approx(LEFT_T_RIGHT.matrix, abs=1e-9)
    for read, written in zip(found.frames(), pairs, strict=True):
        assert np.array_equal(read.image_bgr, written.image_bgr) and np.array_equal(read.right_bgr, written.right_bgr)


def test_a_stereo_run_round_trips(folder, right, pairs):
    assert_pairs(read_run(folder), right, pairs)


@pytest.mark.parametrize("position_m", [(0.004, 0.0002, 0), (-0.004, 0, 0.0003), (0.0002, 0.003, 0)])
def test_files_of_opencvs_stereo_rectification_give_the_planted_pose(tmp_path, camera, position_m):
    planted = Pose(LEFT_T_RIGHT.rotation, np.array(position_m, float))
    lens, inverse = (camera.matrix, np.array(camera.distortion)), planted.inverse()
    found = cv2.stereoRectify(*lens, *lens, (32, 24), inverse.rotation, inverse.position_m[:, None], flags=0, alpha=0)
    paths = tmp_path / "left.yaml", tmp_path / "right.yaml"
    for eye, path in enumerate(paths):
        path.write_text(format_camera(camera, found[eye], found[2 + eye]))
    assert read_right_camera(*paths).left_T_right.matrix == pytest.approx(planted.matrix, abs=1e-9)


def test_by_the_written_matrices_a_point_has_one_row_and_the_disparity_of_its_depth(camera, right):
    point_m, seen = np.array([0.01, -0.007, 0.03]), []
    for text, eye_T_left in zip(format_stereo(camera, right), (Pose.identity(), LEFT_T_RIGHT.inverse()), strict=True):
        r, p = (
            np.reshape(yaml.safe_load(text)[f"{name}_matrix"]["data"], (3, -1))
            for name in ("rectification", "projection")
        )
        seen.append(p[:, :3] @ r @ eye_T_left.apply(point_m))
    assert seen[1] - seen[0] == pytest.approx([p[0, 3], 0, 0], abs=1e-9) and p[0, 3] < 0


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("camera_right.yaml", None, "no camera_right.yaml"),
        ("camera_right.yaml", lambda camera: format_camera(camera), "0 m from the left one"),
        (
            "camera_right.yaml",
            lambda camera: format_camera(camera, None, camera.matrix @ np.c_[np.eye(3), [-4, 0, 0]]),
            "4 m",
        ),
        ("camera.yaml", lambda camera: format_camera(camera, 2 * np.eye(3)), "not a rotation"),
        ("rgb_right.txt", lambda _: "1.0 a.png\n1.1 b.png\n", "within 2 ms"),
    ],
)
def test_a_broken_pair_is_refused(folder, camera, name, change, cause):
    (folder / name).write_text(change(camera)) if change else (folder / name).unlink()
    with pytest.raises(InputError, match=cause):
        read_run(folder)


def test_the_readout_time_is_one_more_key_of_a_calibration(tmp_path, camera):
    text = format_camera(replace(camera, readout_s=-0.022))
    assert yaml.safe_load(text) == yaml.safe_load(format_camera(camera)) | {"readout_s": -0.022}
    (tmp_path / "a.yaml").write_text(text)
    assert read_camera(tmp_path / "a.yaml").readout_s == -0.022
    (tmp_path / "a.yaml").write_text(text.replace("-0.022", "22"))
    with pytest.raises(InputError, match="in seconds"):
        read_camera(tmp_path / "a.yaml")
