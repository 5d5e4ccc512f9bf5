from dataclasses import replace
from threading import Event

import cv2
import numpy as np
import openpyxl
import pytest

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Z_UP_T_Y_UP, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.devices.capture import CaptureSettings
from capsule_pose_ros.devices.sources import open_source
from capsule_pose_ros.formats import c3vd, endoslam
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.recording import read_recording
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

MARKER_T_CAMERA = Pose.from_rotvec([0.01, -0.02, 0.3], [0.3, -1.0, 0.5])
MOCAP_T_PHANTOM = Pose.from_rotvec([1.0, 0.5, 0.8], [0.1, 0.0, 2.0])
RIG = Rig(MARKER_T_CAMERA, 150_000_000, MOCAP_T_PHANTOM, "bench")


@pytest.fixture
def imported(tmp_path, camera, monkeypatch, capsys):
    """Runs the command, and gives the run or the error message. `rig.yaml` and `camera.yaml` are there."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.yaml").write_text(format_rig(RIG))
    (tmp_path / "camera.yaml").write_text(format_camera(camera))

    def run(source, options=""):
        if main(["import", str(source), "run", *options.split()]) == 0:
            return read_run(tmp_path / "run")
        assert not (tmp_path / "run").exists()
        return capsys.readouterr().err

    return run


def markers(truth):
    return truth.transformed(MOCAP_T_PHANTOM, MARKER_T_CAMERA.inverse())


def link(truth):
    return truth.transformed(body_T_new=LINK_T_OPTICAL.inverse())


@pytest.mark.parametrize("storage", ["sqlite3", "mcap", "ros1"])
def test_a_bag_becomes_the_same_run_without_loss(
    imported, write_bag, messages, camera, frames, truth, assert_same, storage
):
    records = (
        messages.images(frames) + messages.info(camera) + messages.poses(link(truth), "/mocap/pose", "sim_phantom")
    )
    bag = write_bag(records + messages.poses(truth, "/capsule/pose"), storage)
    for recording in imported(bag), read_recording(bag):
        assert (recording.camera, recording.world_frame_id, len(recording)) == (camera, "sim_phantom", len(frames))
        assert_same(recording.truth(), truth)
        for found, frame in zip(recording.frames(), frames, strict=True):
            assert found.stamp_ns == frame.stamp_ns and (found.image_bgr == frame.image_bgr).all()


def test_jpegs_are_copied_and_bad_frames_left_out(imported, write_bag, messages, frames):
    records = messages.images(frames, "/cam/image/compressed")
    records[3][2].data = records[3][2].data[:-100]
    records[5][2].header = records[4][2].header
    bag = write_bag(records)
    assert "--calibration" in imported(bag)
    run = imported(bag, "--calibration camera.yaml")
    kept = [record[2].data.tobytes() for index, record in enumerate(records) if index not in (3, 5)]
    assert [path.read_bytes() for path in run.image_paths] == kept and not run.has_truth


@pytest.mark.parametrize("applied_ms", [None, 0, 100, 150])
def test_each_part_of_the_rig_is_applied_once(
    imported, write_bag, messages, camera, frames, truth, assert_same, applied_ms
):
    late = [Frame(frame.stamp_ns + (150 - (applied_ms or 0)) * 10**6, frame.image_bgr) for frame in frames]
    records = messages.images(late) + messages.info(camera) + messages.poses(markers(truth), "/lab/mocap/raw/capsule")
    records += messages.poses(link(truth), "/lab/mocap/pose")
    run = imported(
        write_bag(records + ([] if applied_ms is None else messages.latency(applied_ms / 1000))), "--rig rig.yaml"
    )
    assert list(run.stamps_ns) == [frame.stamp_ns for frame in frames] and run.world_frame_id == "bench"
    assert_same(run.truth(), truth)


def test_a_nudged_phantom_is_followed_and_gaps_stay_gaps(
    imported, write_bag, messages, camera, frames, truth, assert_same
):
    nudge, seen = Pose.from_rotvec([0.02, 0, 0], [0, 0, 0.1]), np.r_[0:40, 60:150]
    phantom = Trajectory.from_poses(truth.stamps_ns, [nudge @ MOCAP_T_PHANTOM] * len(truth)).select(
        np.r_[0:80, 100:150]
    )
    records = messages.poses(markers(truth).transformed(nudge).select(seen), "/mocap/raw/capsule")
    records += messages.poses(phantom, "/mocap/raw/phantom") + messages.images(frames) + messages.info(camera)
    run = imported(write_bag(records), "--rig rig.yaml")
    assert_same(run.truth(), truth.select(np.r_[0:40, 60:80, 100:150]))
    assert run.truth().interpolate(run.stamps_ns)[1].sum() == len(frames) - 8


def test_the_recorded_mounting_is_used(write_bag, messages, camera, frames, truth, assert_same):
    mounting = Trajectory.from_poses([1], [MARKER_T_CAMERA])
    records = messages.poses(truth.transformed(body_T_new=MARKER_T_CAMERA.inverse()), "/mocap/pose")
    records += messages.transforms(mounting, "capsule_link", "camera_optical_frame", "/tf_static")
    assert_same(read_recording(write_bag(records + messages.images(frames))).truth(), truth)


@pytest.mark.parametrize(
    ("topic", "shift_s", "options", "cause"),
    [
        ("/mocap/raw/capsule", 0, "", "calibrate rig"),
        ("/mocap/pose", 0, "--rig rig.yaml", "applied already"),
        ("/capsule/pose", 0, "--rig rig.yaml", "not an estimate"),
        ("/mocap/pose", 3600, "", "one clock"),
        ("/mocap/pose", 0, "--image-topic /nothing", "--image-topic: /camera/image_raw"),
    ],
)
def test_labels_that_would_be_wrong_are_refused(
    imported, write_bag, messages, camera, frames, truth, topic, shift_s, options, cause
):
    poses = messages.poses(replace(truth, stamps_ns=truth.stamps_ns + shift_s * 10**9), topic)
    assert cause in imported(write_bag(messages.images(frames) + messages.info(camera) + poses), options)


def test_video_and_motive_are_lined_up(imported, tmp_path, motive_csv):
    capsule = SimulatedCapsule(seed=3, motion="tumbling")
    exposures_ns = 3_217_000_000 + np.arange(120) * 10**9 // 15
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 15, (250, 250))
    for stamp_ns in exposures_ns:
        video.write(capsule.image(stamp_ns / 1e9))
    video.release()
    stamps_ns = np.r_[0:600, 630:1400] * 10_000_000
    truth = Trajectory.from_poses(stamps_ns, [capsule.path.pose(stamp_ns / 1e9) for stamp_ns in stamps_ns])
    (tmp_path / "t.csv").write_text(motive_csv({"rod": markers(truth).transformed(Z_UP_T_Y_UP.inverse())}))
    assert "but the calibration is for 32x24" in imported("v.avi", "--calibration camera.yaml")
    (tmp_path / "camera.yaml").write_text(format_camera(capsule.camera))
    assert "--rig" in imported("v.avi", "--calibration camera.yaml --motive t.csv")
    run = imported("v.avi", "--calibration camera.yaml --motive t.csv --rig rig.yaml")
    assert np.abs(run.stamps_ns - exposures_ns).max() < 4_000_000
    np.testing.assert_allclose(run.truth().positions_m, truth.positions_m, atol=1e-7)


def test_c3vd(imported, tmp_path, frames, truth, assert_same):
    (tmp_path / "seq").mkdir()
    lines = []
    for index, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"seq/{index}_color.png"), frame.image_bgr)
        pose = truth.pose(index)
        columns = [*np.pad(pose.rotation.T, ((0, 0), (0, 1))).ravel(), *pose.position_m * 1000, 1]
        lines.append(",".join(f"{value:.10f}" for value in columns))
    (tmp_path / "seq/pose.txt").write_text("\n".join(lines[:-1]))
    assert "19 poses" in imported("seq")
    (tmp_path / "seq/pose.txt").write_text("\n".join(lines))
    assert "calibration is for 1350x1080" in imported("seq")
    run = imported("seq", "--calibration camera.yaml")
    assert (run.frame(11).image_bgr == frames[11].image_bgr).all()
    assert_same(run.truth(), replace(truth.select(slice(20)), stamps_ns=run.stamps_ns))


def test_the_c3vd_lens_follows_its_published_polynomial():
    radii_px = np.linspace(1, 750, 50)
    depths = np.polyval([-1.196621821e-09, 6.256742446e-07, -8.127706242e-04, 0, 769.2436], radii_px)
    pixels = c3vd.CAMERA.project(np.column_stack([radii_px, 0 * radii_px, depths]))
    assert np.abs(pixels[:, 0] - c3vd.CAMERA.cx - radii_px).max() < 0.25


def test_a_bag_plays_with_its_truth_through_the_rig(write_bag, messages, camera, frames, truth):
    late = [Frame(frame.stamp_ns + RIG.camera_latency_ns, frame.image_bgr) for frame in frames[:3]]
    bag = write_bag(messages.images(late) + messages.poses(markers(truth), "/mocap/raw/capsule"))
    settings = CaptureSettings(32, 24, 20, recorded_stamps=True)
    bare = open_source(str(bag), settings)
    assert (bare.camera, bare.has_truth) == (None, False)
    first = next(open_source(str(bag), settings, RIG, camera).captures(Event()))
    assert first.stamp_ns == frames[0].stamp_ns
    np.testing.assert_allclose(first.world_T_camera.position_m, truth.positions_m[20], atol=1e-9)


def test_endoslam_is_joined_on_the_frame_number(imported, tmp_path, frames, truth, assert_same):
    for folder in "Frames", "Poses":
        (tmp_path / "seq" / folder).mkdir(parents=True)
    for index in range(2, 20):
        cv2.imwrite(str(tmp_path / f"seq/Frames/frame_{index:06d}.jpg"), frames[index].image_bgr)
    book, arm = openpyxl.Workbook(), markers(truth)
    book.active.append(["", "Pose_Index", *endoslam.COLUMNS])
    for index in range(5, 30):
        book.active.append([index - 5, 7 * index, index, *arm.positions_m[index], *arm.quats_xyzw[index]])
    book.save(tmp_path / "seq/Poses/poses.xlsx")
    assert "--rig" in imported("seq", "--calibration camera.yaml")
    run = imported("seq", "--calibration camera.yaml --rig rig.yaml")
    found, covered = run.truth().interpolate(run.stamps_ns)
    assert list(covered) == [False] * 3 + [True] * 15
    assert_same(found, replace(truth.select(slice(5, 20)), stamps_ns=found.stamps_ns))
