"""Jumps must prove themselves, and a capsule that turns back is followed."""

import numpy as np
import pytest
from planting import film, localize

from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.motion import Motion
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.tracking.recognition import Recognizer

PERIOD_NS = 1_000_000_000 // 44


def believed(places_m):
    motion = Motion(Tolerances(0.005, np.radians(5)))
    fixes = (Fix(Pose(np.eye(3), np.array([x, 0.0, 0.0])), 1e-9 * np.eye(6)) for x in places_m)
    return np.array([motion.follow(number * PERIOD_NS, fix) for number, fix in enumerate(fixes)])


def test_a_longer_jump_needs_more_evidence():
    waits = [(~believed([0.0] * 5 + [jump_m] * 60)).sum() for jump_m in (0.001, 0.006, 0.02, 0.065, 5.0)]
    assert waits[0] == 0
    assert 3 <= waits[1] < waits[2] < waits[3] < waits[4] <= 45


def test_a_place_that_was_never_proven_is_nothing_to_jump_from():
    def follows(first_misfit):
        motion = Motion(Tolerances(0.005, np.radians(5)))
        here, there = (Pose(np.eye(3), np.array([x, 0.0, 0.0])) for x in (0.0, 0.065))
        fixes = [Fix(here, 1e-9 * np.eye(6), misfit=misfit) for misfit in (first_misfit, Reason.UNFAMILIAR)]
        return [motion.follow(n * PERIOD_NS, fix) for n, fix in enumerate([*fixes, Fix(there, 1e-9 * np.eye(6))])][-1]

    assert follows(Reason.UNFAMILIAR)
    assert not follows(None)


def test_the_old_track_resumes_at_once():
    assert believed([0.0] * 5 + [0.065] * 10 + [0.0] * 3).tolist() == [True] * 5 + [False] * 10 + [True] * 3


def test_a_capsule_that_gathers_speed_along_its_way_is_followed():
    assert believed(np.cumsum(0.001 * 1.35 ** np.arange(10))).all()


def test_jumps_that_disagree_confirm_nothing():
    assert not believed([0.0] * 5 + [0.065, -0.065] * 8)[5:].any()


@pytest.mark.parametrize("count", [1, 2, 4])
def test_old_frames_from_elsewhere_get_no_pose(model, capsule, clip, count):
    elsewhere = film(capsule, count, 15, lambda t: t + 20).images
    outcome = localize(model, clip.intruded(20, elsewhere))
    assert set(outcome.reasons[~outcome.posed]) == {Reason.JUMP.value}
    assert np.flatnonzero(~outcome.posed).tolist() == list(range(20, 20 + count))


def test_a_sudden_reversal_keeps_the_track_without_the_recognizer(model, capsule, monkeypatch):
    recognize, calls = Recognizer.recognize, iter(range(2))
    # One call sets the network up, and one starts the track.
    monkeypatch.setattr(Recognizer, "recognize", lambda *given: [] if next(calls, None) is None else recognize(*given))
    turning = film(capsule, 30, 15, lambda t: 4 * np.where(t < 1, t**2 / 2, 0.5 - (t - 1) * (1.5 - t / 2)))
    outcome = localize(model, turning)
    assert outcome.posed.all()
    assert outcome.wrong == 0


@pytest.mark.parametrize("dark", [3, 8])
def test_two_old_frames_after_a_gap_get_no_pose(model, clip, dark):
    outcome = localize(model, clip.intruded(30, np.concatenate([0 * clip.images[:dark], clip.images[12:14]])))
    assert outcome.wrong == 0
    assert outcome.posed[30 + dark + 5 :].all()


def test_a_faint_lock_after_a_torn_frame_does_not_take_the_track(model):
    outcome = localize(model, film(SimulatedCapsule(seed=6000), 57, 15).torn(30, 12))
    assert outcome.wrong == 0
    assert not outcome.posed[30::5].any() and outcome.posed[32::5].all()
