"""How drift passes from landmarks to frames."""

import numpy as np

from capsule_pose_ros.mapping.drift import Drift


def test_old_landmarks_on_a_wall_that_moves_no_longer_place_a_frame_surely():
    old, young, unit = np.arange(50), np.arange(50, 100), np.eye(7)
    drift = Drift.none(0).extended(unit, 50).extended(3 * unit, 50)
    np.testing.assert_allclose(drift.at(np.arange(100)), unit)
    moved = drift.raised(4 * unit, old)
    np.testing.assert_allclose([moved.at(old), moved.at(young), drift.at(old)], [5 * unit, 3 * unit, unit])
