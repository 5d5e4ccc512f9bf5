"""The shipped model, on simulated paths that it was not trained on."""

import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Reason, Tolerances
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.localization.finder import FINDER
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.stomach import Anatomy
from capsule_pose_ros.tracking.recognition import ATTEMPTS, Start

PERIOD_NS = 23_000_000
ELSEWHERE = Pose(np.eye(3), np.array([0.5, 0.0, 0.0]))


@pytest.fixture(scope="module")
def images(capsule):
    return [capsule.image(number * PERIOD_NS * 1e-9) for number in range(40)]


def feed(localizer, images):
    return [localizer.localize(Frame(number * PERIOD_NS, image)) for number, image in enumerate(images)]


def summary_of(model, capsule, count, rate_hz, single_frame=False):
    stamps_ns = capsule.stamps_ns(count, rate_hz)
    localizer = Localizer(model, capsule.camera, single_frame=single_frame)
    return score(predict(localizer, capsule.frames(stamps_ns)), capsule.path.trajectory(stamps_ns)).summary()


@pytest.mark.parametrize(
    ("camera", "motion"),
    [("naneye", "steered"), ("naneye", "tumbling"), ("voyager", "steered"), ("potensic", "steered")],
)
def test_each_camera_is_tracked(model, camera, motion):
    summary = summary_of(model, SimulatedCapsule(camera, 501, motion), 100, 15)
    assert summary["share_published"] > 0.9
    assert summary["published_outside_tolerances"] == 0
    assert summary["median_position_mm"] < 0.2
    assert summary["median_rotation_deg"] < 0.3
    assert summary["covariance_coverage_95"] > 0.9


def test_single_frames_are_recognized(model, capsule):
    summary = summary_of(model, capsule, 60, 1, single_frame=True)
    assert summary["share_published"] > 0.8
    assert summary["published_outside_tolerances"] == 0


def test_a_moving_wall_widens_the_covariance(model):
    summary = summary_of(model, SimulatedCapsule(seed=502, anatomy=Anatomy(deformation_m=0.0005)), 100, 5)
    assert summary["published_position_mm"]["median"] > 0.2
    assert summary["covariance_coverage_95"] > 0.9
    assert summary["published_outside_tolerances"] == 0


def noise(image):
    return np.random.default_rng(int(image.sum())).integers(0, 256, image.shape, np.uint8)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda image: image // 30, Reason.DARK),
        (lambda image: image | 252, Reason.SATURATED),
        (lambda image: np.full_like(image, 120), Reason.FEATURELESS),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 12), Reason.FEATURELESS),
        (noise, Reason.UNFAMILIAR),
        (lambda image: cv2.flip(image, 1), Reason.UNFAMILIAR),
    ],
)
def test_bad_frames_get_no_pose_and_good_ones_soon_do(model, capsule, images, spoil, reason):
    estimates = feed(Localizer(model, capsule.camera), [*images[:10], *map(spoil, images[10:30]), *images[30:35]])
    assert estimates[9].fix
    assert {(estimate.fix, estimate.reason) for estimate in estimates[10:30]} == {(None, reason)}
    assert estimates[-1].fix


def test_a_frame_alone_does_not_depend_on_the_lost_ones_before_it(model, capsule, images, monkeypatch):
    def turns_tried(single_frame):
        localizer, turns = Localizer(model, capsule.camera, single_frame=single_frame), []
        monkeypatch.setattr(localizer.solver.recognizer, "recognize", lambda _, attempt: turns.append(attempt) or [])
        feed(localizer, images[:5])
        return turns

    assert turns_tried(single_frame=True) == 5 * list(ATTEMPTS)
    assert turns_tried(single_frame=False) == [*ATTEMPTS, *ATTEMPTS, 1, 2, 3]


def test_another_stomach_gets_no_pose(model):
    assert summary_of(model, SimulatedCapsule(anatomy=Anatomy(variant=2)), 60, 1)["frames_published"] == 0


def test_a_frozen_camera_is_told_from_a_capsule_at_rest(model, capsule, images):
    frozen = feed(Localizer(model, capsule.camera), [images[0]] * 4)
    assert [estimate.reason for estimate in frozen[1:]] == [Reason.FROZEN] * 3
    resting = [capsule.renderer.render(capsule.path.pose(0.0), number / 44) for number in range(4)]
    assert all(estimate.fix for estimate in feed(Localizer(model, capsule.camera), resting))


def test_a_jump_needs_more_frames(model, capsule, images):
    far = [capsule.image(20 + number / 44) for number in range(50)]
    estimates = feed(Localizer(model, capsule.camera), [*images[:3], *far])
    jumped, confirmed = estimates[4], estimates[-1]
    assert (jumped.fix, jumped.reason) == (None, Reason.JUMP)
    assert np.linalg.norm(confirmed.fix.world_T_camera.position_m - capsule.path.pose(20 + 49 / 44).position_m) < 0.001


def test_time_going_back_forgets_the_past(model, capsule, images):
    localizer = Localizer(model, capsule.camera)
    first = feed(localizer, images[:5])
    for before, after in zip(first, feed(localizer, images[:5]), strict=True):
        assert np.array_equal(before.fix.world_T_camera.matrix, after.fix.world_T_camera.matrix)


def test_the_twist_is_along_the_cameras_axes(model, capsule):
    localizer, step_s = Localizer(model, capsule.camera), 0.1
    *_, estimate = (localizer.localize(frame) for frame in capsule.frames(capsule.stamps_ns(4, 1 / step_s)))
    back = capsule.path.pose(3 * step_s).inverse() @ capsule.path.pose(2 * step_s)
    miss = estimate.twist + np.concatenate([back.position_m, back.rotvec_rad]) / step_s
    assert np.linalg.norm(miss[:3]) < 0.3 * np.linalg.norm(back.position_m) / step_s
    assert miss @ np.linalg.solve(estimate.twist_covariance, miss) < 30


def test_tighter_tolerances_refuse(model, capsule, images):
    estimates = feed(Localizer(model, capsule.camera, Tolerances(1e-6, 1.0)), images[:3])
    assert {(estimate.fix, estimate.reason) for estimate in estimates} == {(None, Reason.UNCERTAIN)}


def with_twin(model, likeness):
    """The map, and a copy of it `ELSEWHERE` in which this share of the patches look right."""
    patches = Map.from_arrays(model.arrays).patches
    spoiled = np.random.default_rng(0).random(len(patches.points_m))[:, None, None] > likeness
    templates = np.where(spoiled, -patches.templates, patches.templates)
    twin = patches._replace(points_m=ELSEWHERE.apply(patches.points_m).astype(np.float32), templates=templates)
    return replace(model, arrays=replace(model.arrays, **patches.joined(twin)._asdict()))


def test_two_places_that_look_alike_get_no_pose(model, capsule, images, monkeypatch):
    localizer, truth = Localizer(with_twin(model, 1.0), capsule.camera), capsule.path.pose(0.0)
    monkeypatch.setattr(
        localizer.solver.recognizer,
        "recognize",
        lambda *_: [Start(truth.inverse()), Start((ELSEWHERE @ truth).inverse())],
    )
    assert feed(localizer, images[:1])[0].reason == Reason.AMBIGUOUS


def test_a_track_on_a_look_alike_is_found_out(model, capsule, images):
    solver = Localizer(with_twin(model, 0.6), capsule.camera).solver
    wrong = ELSEWHERE @ capsule.path.pose(0.0)
    places_m = [solver.solve(images[0], wrong).world_T_camera.position_m[0] for _ in range(FINDER.cross_check_frames)]
    assert places_m[0] > 0.3 > places_m[-1]


def test_an_image_of_another_size_is_refused(model, capsule):
    with pytest.raises(InputError, match="250x250"):
        Localizer(model, capsule.camera).localize(Frame(0, np.zeros((100, 100, 3), np.uint8)))


def test_no_frame_waits_for_a_kernel():
    program = """
from numba.core.event import install_recorder
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

capsule = SimulatedCapsule(seed=503)
frames = list(capsule.frames(capsule.stamps_ns(5)))
frames[2].image_bgr.flags.writeable = False
localizer = Localizer(read_model("phantom"), capsule.camera)
with install_recorder("numba:compiler_lock") as events:
    assert [localizer.localize(frame) for frame in frames][-1].fix
assert not events.buffer
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_soft_frame_that_matches_twice_is_not_called_blurred(model, capsule, images, monkeypatch):
    localizer = Localizer(model, capsule.camera)
    monkeypatch.setattr(localizer.solver, "solve", lambda *_: Reason.AMBIGUOUS)
    assert feed(localizer, [cv2.GaussianBlur(images[0], (0, 0), 12)])[0].reason == Reason.AMBIGUOUS
