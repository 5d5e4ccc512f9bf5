import numpy as np

from capsule_pose_ros.mapping.thinning import thinned
from capsule_pose_ros.vision.patches import Patches


def test_a_crowd_is_thinned_from_its_worst_and_rare_landmarks_stay_however_poor():
    patches, worths = Patches.blank(1030), np.append(np.linspace(1, 2, 1000), np.full(30, 0.1))
    patches.axes_m[:], patches.sights[:] = 0.0003 * np.eye(2, 3), (0, 0, 1)
    patches.points_m[:] = np.random.default_rng(0).uniform(0.001, 0.005, (1030, 3))
    # Of the rare ones, 28 lie elsewhere, one is larger, and one is seen from another side.
    patches.points_m[1002:, 0] += 0.02 * np.arange(1, 29)
    patches.axes_m[1000], patches.sights[1001] = 4 * patches.axes_m[0], (1, 0, 0)
    assert np.array_equal(np.flatnonzero(thinned(patches, worths, 130)), np.arange(900, 1030))
