"""Two cameras, or one without a calibration, from each kind of recording."""

from dataclasses import replace
from pathlib import Path
from threading import Event

import cv2
import numpy as np
import pytest

from capsule_pose_ros.calibration.board_detection import BoardDetections
from capsule_pose_ros.calibration.board_poses import CORNERS
from capsule_pose_ros.calibration.stereo_calibration import fit_pair
from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.capture import CaptureSettings
from capsule_pose_ros.devices.playback import Playback
from capsule_pose_ros.formats.run import is_guessed, read_run
from capsule_pose_ros.formats.stereo import format_stereo, read_right_camera, stereo_matrices
from capsule_pose_ros.simulation.board import SQUARE_M, HandPath, SimulatedBoard
from capsule_pose_ros.simulation.cameras import CAMERAS, right_camera

NANEYE = CAMERAS["naneye"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def right(camera):
    right = right_camera(camera, 0.004)
    for name, text in zip(("left.yaml", "right.yaml"), format_stereo(camera, right), strict=True):
        Path(name).write_text(text)
    return right


def negatives(frames):
    return [replace(frame, image_bgr=255 - frame.image_bgr) for frame in frames]


def write_images(folder, images):
    Path(folder).mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(f"{folder}/{number}.png", image)


def assert_stereo(found, frames, right, lacking=()):
    assert found.right.left_T_right.matrix == pytest.approx(right.left_T_right.matrix, abs=1e-9)
    assert found.right.camera.matrix == pytest.approx(right.camera.matrix)
    for row, (frame, planted) in enumerate(zip(found.frames(), frames, strict=True)):
        assert np.array_equal(frame.image_bgr, planted.image_bgr)
        assert np.array_equal(frame.right_bgr, None if row in lacking else 255 - planted.image_bgr)


@pytest.mark.parametrize("spaces", [("/camera", "/camera/right"), ("/stereo/left", "/stereo/right")])
def test_a_stereo_bag_is_played_and_imported(write_bag, messages, camera, right, frames, spaces):
    rights = [replace(frame, stamp_ns=frame.stamp_ns - 500_000) for frame in negatives(frames[:4] + frames[5:])]
    records = [("/camera/readout", frames[0].stamp_ns, messages.make("std_msgs/Float64", 0.022))]
    for space, lens, images, (r, p) in zip(
        spaces, (camera, right.camera), (frames, rights), stereo_matrices(camera, right), strict=True
    ):
        records += messages.images(images, f"{space}/image_raw")
        records += messages.info(lens, f"{space}/camera_info", r=r.ravel(), p=p.ravel())
    bag = write_bag(records)
    assert main(["import", str(bag), "run"]) == main(["import", str(bag), "mono", "--left-only"]) == 0
    assert_stereo(read_run(Path("run")), frames, right, lacking=[4])
    assert read_run(Path("run")).camera.readout_s == 0.022 and not read_run(Path("mono")).right
    for path in bag, Path("run"):
        played = Playback(path, CaptureSettings(32, 24, 20), None, None)
        assert played.right and np.array_equal(next(played.captures(Event())).right_bgr, rights[0].image_bgr)


def test_two_cameras_without_a_baseline_are_imported_as_one(write_bag, messages, camera, frames, caplog):
    records = [
        messages.images(frames, f"/{eye}/image") + messages.info(camera, f"/{eye}/camera_info")
        for eye in ("left", "right")
    ]
    assert main(["import", str(write_bag(records[0] + records[1])), "run"]) == 0
    assert not read_run(Path("run")).right and "/right/image is left out" in caplog.text


def test_two_folders_or_one_side_by_side(frames, right, capsys):
    lefts = [frame.image_bgr for frame in frames]
    write_images("a", lefts)
    write_images("b", (255 - image for image in lefts))
    write_images("ab", (np.hstack([image, 255 - image]) for image in lefts))
    for words in "a two --right b", "ab one --side-by-side":
        assert main(["import", *words.split(), "--calibration", "left.yaml"]) == 0
        assert_stereo(read_run(Path(words.split()[1])), frames, right)
    Path("b/0.png").unlink()
    for words, cause in ("--right b", "b has 19"), ("--side-by-side", "Each half of a is 16x24"):
        assert main(["import", "a", "bad", "--calibration", "left.yaml", *words.split()]) == 1
        assert cause in capsys.readouterr().err and not Path("bad").exists()


def test_without_a_calibration_the_run_has_none_and_says_so(write_bag, messages, frames, capsys):
    write_images("shots", (frame.image_bgr for frame in frames))
    for number, source in enumerate(["shots", write_bag(messages.images(frames))]):
        assert main(["import", str(source), str(number)]) == 0
        assert "only `train` can read it" in capsys.readouterr().out
        with pytest.raises(InputError, match=r"no camera\.yaml"):
            read_run(Path(str(number)))
        run = read_run(Path(str(number)), guess_lens=True)
        assert is_guessed(run.camera) and np.array_equal(run.frame(3).image_bgr, frames[3].image_bgr)


def test_calibrate_camera_finds_the_baseline_and_the_turn(capsys):
    planted, path = right_camera(NANEYE.model, 0.004), HandPath(1)

    class RightPath(HandPath):
        def trajectory(self, stamps_ns):
            return path.trajectory(stamps_ns).transformed(body_T_new=planted.left_T_right)

    boards = SimulatedBoard(NANEYE, path), SimulatedBoard(replace(NANEYE, model=planted.camera), RightPath())
    write_images("film", (np.hstack([board.image(0.7 * number) for board in boards]) for number in range(50)))
    assert main(["calibrate", "camera", "film", "--side-by-side"]) == 1 and "--square" in capsys.readouterr().err
    assert (
        main(["calibrate", "camera", "film", "--side-by-side", "--square", str(SQUARE_M * 1e3), "--lens", "pinhole"])
        == 0
    )
    miss = (
        planted.left_T_right.inverse() @ read_right_camera(Path("camera.yaml"), Path("camera_right.yaml")).left_T_right
    )
    assert abs(miss.position_m[0]) < 0.00002 and np.linalg.norm(miss.position_m) < 0.0001
    assert np.degrees(np.linalg.norm(miss.rotvec_rad)) < 0.2


def test_cameras_that_fire_apart_are_refused():
    def seen(late_s):
        poses = [HandPath(1).pose(0.7 * number + late_s).inverse() for number in range(14)]
        corners_px = np.array([NANEYE.model.project(pose.apply(CORNERS * SQUARE_M)) for pose in poses])
        return BoardDetections(np.arange(14), corners_px, (250, 250), 14)

    with pytest.raises(InputError, match="at the same instants"):
        fit_pair(NANEYE.model, NANEYE.model, seen(0.0), seen(0.02))
