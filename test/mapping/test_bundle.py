"""Bundle adjustment and the label field, on made-up observations of a ball of wall around the camera."""

from dataclasses import replace

import numpy as np
import pytest
from ball import COUNT, FIRST, noise, scene
from scipy.ndimage import gaussian_filter1d

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.label_field import LabelCorrection
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import RigCamera
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.label_fit import fit_label_field, robust_sigmas

SECOND = RigCamera(CameraModel(240, 240, 150.0, 150.0, 110.0, 125.0), Pose.from_rotvec([0.004, 0, 0], [0.1, 0.6, 1.5]))
SIGMAS = np.array([1e-4, 2e-3])
FULL_POSE, WITHOUT_ROLL, POSITION_ONLY = (tuple(np.arange(6) < axes) for axes in (6, 5, 3))
ROWS, SLACKS_PX = np.arange(COUNT), (8.0, 4.0, 2.0, 1.0, 0.5, 0.0, 0.0, 0.0)
FOUND = (6e-5, 1.5e-3)


@pytest.fixture
def solved(disturbed):
    """Starts from a scene that is shifted, turned and 3% too large, and whose poses are rough."""

    def solve(truth, *priors):
        wrong, poses = Pose.from_rotvec([0.001, -0.0005, 0.0005], [0.01, 0.02, -0.02]), truth.keyframes.poses
        poses = disturbed(Poses.of([wrong]) @ Poses(poses.rotations, 1.03 * poses.positions_m), noise([2e-4, 5e-3], 1))
        landmarks = truth.map.updated(points_m=wrong.apply(1.03 * truth.map.points_m))
        start = replace(truth, keyframes=replace(truth.keyframes, poses=poses), map=landmarks, priors=priors)
        return adjust(start, SLACKS_PX)

    return solve


@pytest.mark.parametrize("constrained", [FULL_POSE, WITHOUT_ROLL, POSITION_ONLY])
def test_priors_give_the_frame_and_scale_and_their_free_axes_say_nothing(constrained, solved, disturbed, apart):
    truth = scene()
    nonsense = np.random.default_rng(3).uniform(-3, 3, (COUNT, 6)) * ~np.array(constrained)
    given = disturbed(disturbed(truth.keyframes.poses, noise(SIGMAS, 2)), nonsense)
    priors = PosePriors.isotropic(ROWS, given, 2 * SIGMAS, constrained)
    result = solved(truth, priors)
    found, pinned = result.reconstruction, result.reconstruction.pinned
    # Positions alone turn the scene only by the short lever of the path.
    assert (apart(found.keyframes.poses, truth.keyframes.poses) < (6e-5, 3e-3 if constrained[3] else 6e-3)).all()
    seen = result.depth_sigmas < 0.01
    assert np.median(np.linalg.norm(found.map.points_m - truth.map.points_m, axis=1)[seen]) < 2e-4
    assert 1.5 < result.chi2.mean() < 2.2
    assert priors.underrating(found.keyframes.poses, pinned) == pytest.approx(
        [0.5, 0.5 if constrained[3] else 1], rel=0.25
    )


def test_outliers_among_priors_and_observations_are_ignored(solved, disturbed, apart):
    truth = scene()
    truth.observations.matches["x"][::10] += 25
    glitches = (ROWS[:, None] % 12 == 0) * [0.01, 0, 0, 0.3, 0, 0]
    result = solved(truth, PosePriors.isotropic(ROWS, disturbed(truth.keyframes.poses, glitches), SIGMAS))
    assert (apart(result.reconstruction.keyframes.poses, truth.keyframes.poses) < FOUND).all()
    assert np.mean(result.chi2[::10] > 100) > 0.95


def test_a_prior_counts_on_each_axis_as_its_covariance_says(solved, apart):
    truth = scene()
    poses, priors = truth.keyframes.poses, []
    for axis in (0, 1):
        biased = PosePriors.isotropic(ROWS, Poses(poses.rotations, poses.positions_m + 3e-4 * np.eye(3)[axis]), SIGMAS)
        biased.covariances[:, axis, axis] = 1.0
        priors.append(biased)
    assert (apart(solved(truth, *priors).reconstruction.keyframes.poses, poses) < FOUND).all()


@pytest.mark.parametrize("source", ["motion", "second camera"])
def test_with_one_known_pose_the_scale_comes_from(source, solved, apart):
    truth = scene((FIRST,) if source == "motion" else (FIRST, SECOND))
    poses = truth.keyframes.poses
    priors = [PosePriors.isotropic(ROWS[:1], poses.select(ROWS[:1]), SIGMAS)]
    if source == "motion":
        steps = poses.select(ROWS[:-1]).inverse() @ poses.select(ROWS[1:])
        priors.append(PosePriors.isotropic(ROWS[1:], steps, SIGMAS / 4, origins=ROWS[:-1]))
    assert (apart(solved(truth, *priors).reconstruction.keyframes.poses, poses) < (1.5e-4, 4e-3)).all()


def test_motion_carries_keyframes_that_observe_nothing(solved, apart):
    truth = scene()
    poses, blind = truth.keyframes.poses, (ROWS >= 20) & (ROWS < 30)
    truth = replace(truth, observations=truth.observations.select(~blind[truth.observations.keyframes]))
    steps = poses.select(ROWS[:-1]).inverse() @ poses.select(ROWS[1:])
    motion = PosePriors.isotropic(ROWS[1:], steps, SIGMAS, origins=ROWS[:-1])
    result = solved(truth, motion, PosePriors.isotropic(ROWS[~blind], poses.select(~blind), SIGMAS, POSITION_ONLY))
    assert (apart(result.reconstruction.keyframes.poses.select(blind), poses.select(blind)) < FOUND).all()


@pytest.mark.parametrize("repeats", [True, False])
def test_only_an_error_of_the_priors_that_repeats_is_learned(repeats, disturbed, apart):
    truth = scene(count=1200)
    poses, drift = truth.keyframes.poses, gaussian_filter1d(noise([1, 1], 0, 1200), 15, axis=0)
    steps = 0.001 * (np.tile(np.sin(poses.positions_m / 0.012), 2) if repeats else drift / drift.std())
    given, unseen = disturbed(poses, steps), np.arange(1000, 1200)
    priors = PosePriors.isotropic(np.arange(1000), given.select(slice(1000)), robust_sigmas(steps))
    field, remaining = fit_label_field(truth, priors)
    correction = LabelCorrection(field)
    corrected = Poses.of(pose @ correction.at(pose.inverse())[0].inverse() for pose in map(poses.pose, unseen))
    assert apart(corrected, (given if repeats else poses).select(unseen))[0] < 0.0001
    assert (remaining[0] < 0.2 * priors.sigmas[0]) == repeats


def test_without_priors_it_converges_from_a_bent_start_and_no_step_raises_the_cost(disturbed, apart):
    truth, rows = scene(count=240), np.arange(240)
    poses = truth.keyframes.poses
    bent = disturbed(poses, np.sin(rows[:, None] / 70) * [0.001, -0.001, 0.001, 0.03, 0.02, -0.03])
    start = replace(truth, keyframes=replace(truth.keyframes, poses=bent))
    once, found = adjust(start, (0.0,), fixed=1), adjust(start, (8.0, 2.0, 0.0), fixed=1, converge=True)
    assert np.median(adjust(once.reconstruction, (0.0,), fixed=1).chi2) <= np.median(once.chi2)
    assert 1.5 < found.chi2.mean() < 2.2
    assert np.array_equal(found.reconstruction.keyframes.poses.rotations[0], bent.rotations[0])
    assert apart(found.reconstruction.keyframes.poses, poses)[1] < FOUND[1]
