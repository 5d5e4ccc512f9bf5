"""The shipped model on a wall that sways, breathes, contracts, or bulges for good."""

from types import SimpleNamespace

import numpy as np
import pytest
from planting import film, localize

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.localization.history import History
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import DIRTY, SENSOR
from capsule_pose_ros.tracking.forecast import Basis


class BroadRings(Peristalsis):
    """Hardly any wall rests between them, and their feet look like a wrong lens."""

    def contraction(self, along_m, times_s):
        return self.depth * np.cos(np.pi * (along_m - self.speed_m_s * times_s) / self.wavelength_m) ** 6


def test_a_swaying_wall_gets_poses_once_it_is_seen_to_sway_with_any_kind_of_stamp(model):
    clip = film(SimulatedCapsule(seed=63, motion="tumbling", anatomy=Anatomy(deformation_m=0.0006)), 70, 15)
    outcome, localizer = localize(model, clip), Localizer(model, clip.camera)
    assert outcome.wrong == 0
    assert outcome.posed[35:].mean() > 0.9 and outcome.coverage >= 0.9
    stamps_ns = clip.truth.stamps_ns
    assert isinstance(stamps_ns[0], np.int64)
    assert [localizer.localize(frame).reason.value for frame in map(Frame, stamps_ns, clip.images)] == list(
        outcome.reasons
    )


def test_a_breath_that_moves_the_wall_as_one_piece_is_in_the_covariance(model):
    capsule = SimulatedCapsule(seed=21, motion="tumbling", anatomy=Anatomy(breathing_m=0.002))
    outcome = localize(model, film(capsule, 56, 8, lambda t: t + 4))
    assert outcome.posed.mean() > 0.9
    assert outcome.errors_m[outcome.posed].max() > 0.0014
    assert outcome.coverage >= 0.9


def test_a_contraction_is_not_taken_for_a_wrong_lens(model):
    outcome = localize(model, film(SimulatedCapsule(seed=17, anatomy=Anatomy(peristalsis=BroadRings())), 36, 15))
    assert outcome.localizer.solver.lens.corrected is None
    assert np.median(outcome.errors_m[18:]) < 0.0003


def test_a_fit_that_slides_between_the_frames_of_a_slow_camera_gives_no_pose(model):
    outcome = localize(model, film(SimulatedCapsule(seed=1, anatomy=Anatomy(peristalsis=Peristalsis())), 19, 4))
    assert outcome.posed[2:14].mean() > 0.9
    assert outcome.errors_m[outcome.posed].max() < 0.002


@pytest.mark.parametrize("explore", [False, True])
def test_a_faint_view_of_a_deep_ring_is_not_taken_for_a_rigid_wall(model, explore):
    rings = Anatomy(peristalsis=Peristalsis(0.3, 0.095, 0.006))
    clip = film(SimulatedCapsule(seed=2740, anatomy=rings, motion="lying", conditions=SENSOR | DIRTY), 146, 15)
    frames = map(Frame, clip.truth.stamps_ns.tolist(), clip.images)
    prediction = predict(Localizer(model, clip.camera, explore=explore), frames)
    assert Reason.UNCERTAIN.value in prediction.reasons
    assert (score(prediction, clip.truth).errors[prediction.posed, 1] < np.radians(5)).all()


def test_a_bulge_that_stays_serves_for_three_seconds_at_most(model):
    capsule = SimulatedCapsule(seed=106, anatomy=Anatomy(peristalsis=Peristalsis(speed_m_s=0.0)))
    outcome = localize(model, film(capsule, 45, 10, lambda t: t / 3))
    assert outcome.posed[5:25].all()
    assert set(outcome.reasons[36:]) == {Reason.DEFORMED.value}


def contracts_after(*frames):
    """Each is a basis, a support, and whether the track goes on. All have a clear lead as a contraction."""
    history = History(None, 0.03)
    for basis, support, is_same_track in frames:
        history.forecast(1 / 15)
        seen = {"camera_T_world": Pose.identity(), "covariance": 1e-8 * np.eye(6), "doubt": 1.0, "wall": None}
        history.follow(SimpleNamespace(basis=basis, support=support, lead=100.0, moved_m=0.001, **seen), is_same_track)
    return history.contracts


def test_a_contraction_is_believed_only_from_clear_frames_of_one_track():
    resting = [(Basis.RESTING, 0.5, True)] * 5
    assert contracts_after(*resting)
    assert contracts_after(*[(Basis.MOVING, 0.7, True)] * 5)
    assert not contracts_after(*[(Basis.MOVING, 0.5, True)] * 5)
    assert not contracts_after(*resting, (Basis.RESTING, 0.5, False))
