"""The shipped posenet model, through the Localizer and the commands."""

import json
import shutil
import zlib

import cv2
import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.estimate import Fix, Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.formats.bag_writer import BagWriter
from capsule_pose_ros.formats.model import find_model, read_model
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.posenet.solver import PosenetSolver
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.stomach import Anatomy

MODEL = "phantom_posenet"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("posenet") / "run"
    assert main(["simulate", str(folder), "--frames", "60", "--rate", "1", "--seed", "77"]) == 0
    return read_run(folder)


@pytest.fixture(scope="module")
def localizer(run):
    return Localizer(read_model(MODEL), run.camera, single_frame=True)


@pytest.fixture(scope="module")
def report(run):
    out = run.folder.parent / "report"
    assert main(["evaluate", str(run.folder), "--model", MODEL, "--out", str(out)]) == 0
    return out


def test_it_localizes_an_unseen_path_within_its_own_tolerances(report):
    summary = json.loads((report / "summary.json").read_text())
    assert summary["share_published"] > 0.65
    assert summary["median_position_mm"] < 4
    assert summary["median_rotation_deg"] < 7
    assert summary["covariance_coverage_95"] > 0.85
    assert summary["published_outside_tolerances"] <= 1
    assert sum(path.stat().st_size for path in find_model(MODEL).iterdir()) <= 15e6


def test_predict_needs_no_truth_and_overwrites_nothing(run, report, tmp_path):
    blind, out = tmp_path / "blind", tmp_path / "poses.tum"
    shutil.copytree(run.folder, blind)
    (blind / "groundtruth.txt").write_text("not for the estimator")
    assert main(["predict", str(blind), "--model", MODEL, "--out", str(out)]) == 0
    assert out.read_text() == (report / "estimate.tum").read_text()
    assert main(["predict", str(blind), "--model", MODEL, "--out", str(blind / "groundtruth.txt")]) == 1
    assert (blind / "groundtruth.txt").read_text() == "not for the estimator"


def test_a_bag_scores_as_its_run_does(run, report, tmp_path):
    store, camera = get_typestore(Stores.ROS2_JAZZY), run.camera

    def make(kind, *fields):
        return store.types[kind.replace("/", "/msg/")](*fields)

    links = run.truth().transformed(body_T_new=LINK_T_OPTICAL.inverse())
    lens = ("plumb_bob", np.array(camera.distortion), camera.matrix.ravel(), np.eye(3).ravel(), np.zeros(12))
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    with BagWriter(tmp_path / "bag") as bag:
        for frame, position_m, quat_xyzw in zip(run.frames(), links.positions_m, links.quats_xyzw, strict=True):
            stamp = make("builtin_interfaces/Time", *divmod(frame.stamp_ns, 10**9))
            header = make("std_msgs/Header", stamp, run.world_frame_id)
            pose = make("geometry_msgs/Point", *position_m), make("geometry_msgs/Quaternion", *quat_xyzw)
            for topic, kind, *fields in [
                ("/camera/image_raw", "sensor_msgs/Image", 250, 250, "bgr8", 0, 750, frame.image_bgr.ravel()),
                ("/camera/camera_info", "sensor_msgs/CameraInfo", 250, 250, *lens, 0, 0, roi),
                ("/mocap/pose", "geometry_msgs/PoseStamped", make("geometry_msgs/Pose", *pose)),
            ]:
                message = make(kind, header, *fields)
                data = bytes(store.serialize_cdr(message, message.__msgtype__))
                bag.write(topic, message.__msgtype__, frame.stamp_ns, data)
    assert main(["evaluate", str(tmp_path / "bag"), "--model", MODEL, "--out", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out/estimate.tum").read_text() == (report / "estimate.tum").read_text()
    ours, expected = (json.loads((folder / "summary.json").read_text()) for folder in (tmp_path / "out", report))
    for key in ("frames_scored", "published_position_mm", "published_rotation_deg"):
        assert ours[key] == pytest.approx(expected[key], abs=1e-4)


@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        lambda image: np.full_like(image, 255),
        lambda image: np.random.default_rng(int(image.sum())).integers(0, 256, image.shape, np.uint8),
        lambda image: cv2.flip(image, 1),
        lambda image: cv2.flip(image, 0),
    ],
    ids=["black", "white", "noise", "mirrored", "flipped"],
)
def test_false_frames_get_no_pose(run, localizer, spoil):
    frames = (run.frame(index) for index in range(0, len(run), 2))
    assert not any(localizer.localize(Frame(frame.stamp_ns, spoil(frame.image_bgr))).fix for frame in frames)


def test_another_stomach_is_unfamiliar(localizer):
    capsule = SimulatedCapsule(seed=3, anatomy=Anatomy(variant=11))
    frames = capsule.frames(capsule.stamps_ns(40, 1.0))
    assert {localizer.localize(frame).reason for frame in frames} == {Reason.UNFAMILIAR}


def test_the_gate_is_lenient_only_with_the_view_that_it_last_admitted():
    capsule = SimulatedCapsule(seed=77)
    first, following, elsewhere = map(capsule.image, (0.0, 0.02, 10.0))
    solver = PosenetSolver(read_model(MODEL), capsule.camera)

    def passes(image, threshold, slack):
        """Scores lie well within 100 of zero."""
        solver.gate = solver.gate._replace(threshold=threshold, slack=slack)
        return isinstance(solver.solve(image, None, 0.0), Fix)

    assert not passes(first, 100, 200)
    assert passes(first, -100, 0)
    assert not passes(elsewhere, 100, 200)
    assert not passes(following, 100, 0)
    assert passes(following, 100, 200)
    solver.reset()
    assert not passes(following, 100, 200)


def test_a_version_1_model_opens_with_the_gate_that_it_was_calibrated_for(tmp_path):
    folder = shutil.copytree(find_model(MODEL), tmp_path / "model")
    arrays, card = dict(np.load(folder / "map.npz")), json.loads((folder / "model.json").read_text())
    assert arrays.pop("slack") > 0
    np.savez(folder / "map.npz", **arrays)
    card["format_version"], card["crc32"]["map.npz"] = 1, zlib.crc32((folder / "map.npz").read_bytes())
    (folder / "model.json").write_text(json.dumps(card))
    opened = read_model(folder).arrays
    assert (opened.threshold, opened.slack) == (arrays["threshold"], 0)
