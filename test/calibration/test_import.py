from dataclasses import replace
from pathlib import Path
from threading import Event

import cv2
import numpy as np
import openpyxl
import pytest
import yaml

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Z_UP_T_Y_UP, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.devices.capture import CaptureSettings
from capsule_pose_ros.devices.sources import open_source
from capsule_pose_ros.formats import endoslam
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.recording import read_recording
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.formats.tum import format_tum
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


def test_a_rectified_topic_takes_the_projection_of_a_given_calibration(imported, write_bag, messages, camera, frames):
    fields = yaml.safe_load(format_camera(camera))
    fields["projection_matrix"]["data"][0] = 27.0
    Path("camera.yaml").write_text(yaml.dump(fields))
    bag, given = write_bag(messages.images(frames, "/eye/image_rect_color")), Path("camera.yaml")
    played = open_source(str(bag), CaptureSettings(32, 24, 50), None, given)
    for recording in imported(bag, "--calibration camera.yaml"), read_recording(bag, None, given), played:
        assert recording.camera == replace(camera, fx=27.0, distortion=(0.0,) * 5)


@pytest.mark.parametrize("kind", ["table", "bag"])
def test_the_phantom_of_a_pose_file_is_applied(imported, write_bag, messages, frames, truth, assert_same, kind):
    Path("images").mkdir()
    for frame in frames:
        cv2.imwrite(f"images/{frame.stamp_ns}.png", frame.image_bgr)
    swaying = [Pose.from_rotvec([1e-5 * index, 0, 0], [0, 0, 0]) for index in range(len(truth))]
    bodies = {
        "capsule": Trajectory.from_poses(truth.stamps_ns, [each @ truth.pose(i) for i, each in enumerate(swaying)]),
        "phantom": Trajectory.from_poses(truth.stamps_ns, swaying),
    }
    options = "--calibration camera.yaml --pose-frame optical --offset 0 --body capsule --poses "
    if kind == "bag":
        options += str(
            write_bag([each for name in bodies for each in messages.poses(bodies[name], f"/mocap/raw/{name}")])
        )
    else:
        Path("one.txt").write_text(format_tum(truth))
        assert "has no body phantom" in imported("images", options + "one.txt --phantom-body phantom")
        names = [f"{body}_{name}" for body in bodies for name in ("x", "y", "z", "qx", "qy", "qz", "qw")]
        lines = zip(*(format_tum(poses).splitlines() for poses in bodies.values()), strict=True)
        rows = [f"{capsule} {phantom.partition(' ')[2]}" for capsule, phantom in lines]
        Path("two.txt").write_text("\n".join([" ".join(["time", *names]), *rows]))
        options += "two.txt --phantom-body phantom"
    assert_same(imported("images", options).truth(), truth)


def test_jpegs_are_copied_and_bad_frames_left_out(imported, write_bag, messages, frames):
    records = messages.images(frames, "/cam/image/compressed")
    records[3][2].data = records[3][2].data[:-100]
    records[5][2].header = records[4][2].header
    bag = write_bag(records)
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


def test_c3vd_points_land_where_its_published_lens_puts_them(imported, tmp_path):
    (tmp_path / "seq").mkdir()
    cv2.imwrite("seq/0_color.png", np.zeros((1080, 1350, 3), np.uint8))
    (tmp_path / "seq/pose.txt").write_text(",".join(map(str, np.eye(4).ravel())))
    radii_px, angles = np.linspace(1, 750, 50), np.arange(50)
    depths = np.polyval([-1.196621821e-09, 6.256742446e-07, -8.127706242e-04, 0, 769.2436], radii_px)
    points = np.column_stack([radii_px * np.cos(angles), radii_px * np.sin(angles), depths])
    published_px = points[:, :2] @ [[0.99998688, 0.00288274], [-0.00296317, 1]] + [678.5448, 542.9759]
    run = imported("seq")
    assert np.abs(run.camera.project(run.truth().pose(0).inverse().apply(points)) - published_px).max() < 0.25


def write_images(folder, names, frames):
    Path(folder).mkdir(parents=True)
    for name, frame in zip(names, frames, strict=False):
        Path(folder, name).write_bytes(cv2.imencode(Path(name).suffix.lower(), frame.image_bgr)[1])


def test_later_c3vd_needs_its_own_calibration(imported, frames):
    write_images("seq/rgb", ["0000.png", "0001.png"], frames)
    Path("seq/pose.txt").write_text("1,0,0,0,0,1,0,0,0,0,1,0,5,6,7,1\n" * 2)
    assert "later version" in imported("seq")
    run = imported("seq", "--calibration camera.yaml")
    assert len(run) == 2 and run.truth().pose(1).matrix == pytest.approx(np.c_[np.eye(3), [0.005, 0.006, 0.007]])


@pytest.mark.parametrize("pose_frame", ["none", "optical"])
def test_mirocam_with_a_calibration_of_no_size(imported, frames, pose_frame):
    write_images("seq/Frames", [f"{number}.jpg" for number in range(1, 12)], frames)
    Path("seq/Poses").mkdir()
    rows = "".join(f"{7 + step / 100:.2f}; {step / 1e4}; 0; 0; 0.8; 0; 0.6; 0\n" for step in range(400))
    Path("seq/Poses/arm.txt").write_text(
        "t; p_x; p_y; p_z; Qw; Qx; Qy; Qz\ns; m; m; m; Qunit; Qunit; Qunit; Qunit\n" + rows
    )
    Path("cam.txt").write_text("fx: 30\nfy: 31\nskew: 0.4\ncx: 15\ncy: 11\nk1: -0.1\nk2: 0.02\n")
    run = imported("seq", f"--calibration cam.txt --pose-frame {pose_frame}")
    assert (run.camera.width, run.camera.height, run.camera.skew) == (32, 24, 0.4)
    assert run.stamps_ns / 1e9 == pytest.approx(np.arange(11) / 3) and run.has_truth == (pose_frame != "none")
    if run.has_truth:
        assert run.truth().interpolate(run.stamps_ns)[0].pose(9).position_m == pytest.approx([0.03, 0, 0])


@pytest.mark.parametrize(
    ("names", "options", "stamps_ms"),
    [
        (["cam2_8.png", "cam2_9.PNG", "cam2_11.png"], "--rate 10", [0, 100, 300]),
        (["9.bmp", "10.bmp", "11.tiff"], "--rate 20", [0, 50, 100]),
        (["0.png", "3.png", "6.png"], "", [0, 100, 200]),
        (["IMG_20260101_235959.png", "IMG_20260102_000000.png"], "--rate 1", [0, 1000]),
        (["0.25.png", "0.5.png", "10.0.png"], "", [250, 500, 10_000]),
        (["1700000000.25.png", "1700000000.5.png"], "--rate 10", [0, 100]),
        (["1700000000250000000.png", "1700000000500000000.png"], "", [1700000000250, 1700000000500]),
        (["left_1700000000250.png", "left_1700000000500.png"], "", [1700000000250, 1700000000500]),
    ],
)
def test_a_folder_of_images(imported, frames, names, options, stamps_ms):
    write_images("shots", names, frames)
    Path("shots/._1.png").write_text("left by a Mac")
    run = imported("shots", f"--calibration camera.yaml {options}")
    assert run.stamps_ns.tolist() == [stamp_ms * 10**6 for stamp_ms in stamps_ms]
    assert all((found.image_bgr == frame.image_bgr).all() for found, frame in zip(run.frames(), frames, strict=False))


def test_two_series_in_one_folder_are_refused(imported, frames):
    write_images("shots", ["left_1.png", "left_2.png", "right_1.png"], frames)
    assert "left_1.png and right_1.png" in imported("shots", "--calibration camera.yaml")


@pytest.mark.parametrize("kind", ["tum", "bag"])
def test_images_pair_with_any_pose_file(imported, frames, truth, assert_same, write_bag, messages, kind):
    write_images("shots", [f"{number}.png" for number in range(20)], frames)
    Path("tum").write_text(format_tum(markers(truth)))
    write_bag(messages.poses(markers(truth), "/tracker/pose"))
    options = f"--calibration camera.yaml --rig rig.yaml --poses {kind} --offset 1700000000.5"
    assert "--rate" in imported("shots", options)
    run = imported("shots", f"{options} --rate 25")
    assert run.stamps_ns[1] == 1_700_000_000_540_000_000
    assert_same(run.truth(), truth)


def test_a_video_without_frame_times_says_so(imported, frames):
    Path("clip.mjpeg").write_bytes(b"".join(cv2.imencode(".jpg", frame.image_bgr)[1].tobytes() for frame in frames))
    assert "no frame times" in imported("clip.mjpeg", "--calibration camera.yaml")
    assert imported("clip.mjpeg", "--calibration camera.yaml --rate 10").stamps_ns[-1] == 1_900_000_000


def test_a_bag_plays_with_its_truth_through_the_rig(write_bag, messages, frames, truth):
    late = [Frame(frame.stamp_ns + RIG.camera_latency_ns, frame.image_bgr) for frame in frames[:3]]
    bag = write_bag(messages.images(late) + messages.poses(markers(truth), "/mocap/raw/capsule"))
    settings = CaptureSettings(32, 24, 20, recorded_stamps=True)
    bare = open_source(str(bag), settings)
    assert (bare.camera, bare.has_truth) == (None, False)
    first = next(open_source(str(bag), settings, RIG).captures(Event()))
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
