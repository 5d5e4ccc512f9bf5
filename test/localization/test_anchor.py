"""The doubt that a tie to a prior leaves at the end of the path."""

import numpy as np
import pytest

from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.localization.anchor import Anchor, fit_tie
from capsule_pose_ros.localization.live_prior import Pairs
from capsule_pose_ros.map.poses import Poses

COUNT, NOISE_M = 300, 0.002
TOLERANCES = Tolerances(0.005, np.radians(5.0))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("drift_m", "is_admitted"), [(0.0, True), (0.007, False)])
def test_a_late_drift_from_the_prior_withholds_the_pose_and_its_noise_does_not(seed, drift_m, is_admitted):
    angles, rotations = np.linspace(0, 12, COUNT), np.tile(np.eye(3), (COUNT, 1, 1))
    true_m = 0.03 * np.column_stack([np.cos(angles), np.sin(angles), np.sin(angles / 3)])
    own_m = true_m + np.outer(np.linspace(-6, 1, COUNT).clip(min=0), (drift_m, 0.0, 0.0))
    given = Poses(rotations, np.random.default_rng(seed).normal(true_m, NOISE_M))
    covariances = np.tile(np.diag([NOISE_M**2] * 3 + [0.03**2] * 3), (COUNT, 1, 1))
    pairs, is_late = Pairs.of(Poses(rotations, own_m), given, covariances), np.arange(COUNT) >= COUNT - 10

    anchor = Anchor("lab")
    anchor.add(pairs, ~is_late)
    anchor.tie = fit_tie("lab", anchor.take(), False, TOLERANCES)[0]
    anchor.add(pairs, is_late)
    assert TOLERANCES.admit(anchor.tie.covariance)
    assert TOLERANCES.admit(anchor.tie.covariance + anchor.discord) == is_admitted
