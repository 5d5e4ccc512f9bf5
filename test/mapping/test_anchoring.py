import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.mapping.anchoring import Similarity, as_independent, fit_to_priors, frame_sigmas

FULL_POSE, WITHOUT_ROLL, POSITION_ONLY = (tuple(np.arange(6) < axes) for axes in (6, 5, 3))
ROWS, SIGMAS = np.arange(600), np.array([0.002, 0.03])
WAVES = np.sin(ROWS[:, None] * [0.021, 0.013, 0.017, 0.05, 0.083, 0.11] + np.arange(6))
TRUTH = Poses.of(Pose.from_rotvec(0.04 * wave[:3], wave[3:]) for wave in WAVES)


def fitted(given, constrained, seed=0, truth=TRUTH):
    random = np.random.default_rng(seed)
    own = Similarity(Pose.from_rotvec(*random.normal(size=(2, 3))), np.exp(random.normal(0, 3))).poses(truth)
    fit, (priors,) = fit_to_priors(own, [PosePriors.isotropic(ROWS, given, (0.05, 1.0), constrained)])
    return fit.poses(own), priors


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("constrained", [FULL_POSE, WITHOUT_ROLL, POSITION_ONLY])
def test_any_prior_gives_the_frame_the_scale_and_its_own_noise(constrained, seed, disturbed, apart):
    random = np.random.default_rng(seed)
    steps = random.normal(0, SIGMAS.repeat(3), (600, 6)) + (ROWS[:, None] % 25 == 0) * 0.1
    given = disturbed(disturbed(TRUTH, steps), random.uniform(-3, 3, (600, 6)) * ~np.array(constrained))
    found, priors = fitted(given, constrained, seed)
    assert priors.sigmas == pytest.approx(SIGMAS * (1, constrained[3]), rel=0.12)
    doubts = frame_sigmas(found, [as_independent(priors, found, 600)]).mean(axis=0)
    assert (apart(found, TRUTH) < 3 * doubts).all()
    assert (doubts < (0.0003, 0.005)).all()


@pytest.mark.parametrize("seed", range(8))
def test_a_handful_of_positions_do_not_pass_for_exact(seed, apart):
    rows = np.array([0, 130, 260, 420])
    given = Poses(TRUTH.rotations, TRUTH.positions_m + np.random.default_rng(seed).normal(0, 0.002, (600, 3)))
    sources = [PosePriors.isotropic(own, given.select(own), (0.05, 1.0), POSITION_ONLY) for own in np.split(rows, 2)]
    fit, sources = fit_to_priors(TRUTH, sources)
    found = fit.poses(TRUTH)
    doubts = frame_sigmas(found, [as_independent(each, found, 4) for each in sources]).mean(axis=0)
    assert (apart(found, TRUTH) < 3.5 * doubts).all()


def test_errors_that_drift_do_not_average_out(disturbed):
    drift = gaussian_filter1d(np.random.default_rng(0).normal(size=(600, 3)), 20, axis=0)
    found, priors = fitted(Poses(TRUTH.rotations, TRUTH.positions_m + 0.002 * drift / drift.std()), POSITION_ONLY)
    assert as_independent(priors, found, 600).sigmas[0] > 4 * priors.sigmas[0]


@pytest.mark.parametrize("constrained", [WITHOUT_ROLL, POSITION_ONLY])
def test_positions_on_a_line_leave_the_turn_about_it_open(constrained, disturbed):
    line = Poses(TRUTH.rotations, TRUTH.positions_m * (1, 0, 0))
    given = disturbed(line, np.random.default_rng(0).normal(0, SIGMAS.repeat(3), (600, 6)))
    found, priors = fitted(given, constrained, truth=line)
    assert (frame_sigmas(found, [priors])[:, 1].min() > 1) == (constrained == POSITION_ONLY)
