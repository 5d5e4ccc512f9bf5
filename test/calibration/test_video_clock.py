from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from capsule_pose_ros.calibration.video_clock import find_video_clock, fit_clock
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.simulation.capsule import SimulatedCapsule


@pytest.mark.parametrize("drift", [0.0, 30 / 29.97 - 1, -0.005])
def test_a_nominal_frame_rate_is_corrected(drift):
    rotvecs = 5 * gaussian_filter1d(np.random.default_rng(0).normal(size=(10_000, 3)), 40, axis=0)
    mocap = Trajectory(np.arange(10_000) * 10**7, np.zeros((10_000, 3)), Rotation.from_rotvec(rotvecs).as_quat())
    video_ns = np.arange(80 * 15) * 10**9 // 15
    exposures_ns = (video_ns * (1 + drift)).astype(np.int64) + 7_123_000_000
    seen = mocap.interpolate(exposures_ns)[0]
    clock = fit_clock(Trajectory(video_ns, seen.positions_m, seen.quats_xyzw), mocap)
    assert np.abs(clock.to_mocap(video_ns) - exposures_ns).max() < 5_000_000
    assert bool(clock.drift) == bool(drift)


def test_poses_that_only_turn_alike_are_refused():
    capsule = SimulatedCapsule(seed=3, motion="tumbling")
    truth = capsule.path.trajectory(np.arange(800) * 10**7)
    backwards = replace(truth, positions_m=-truth.positions_m)
    with pytest.raises(InputError, match="do not explain"):
        find_video_clock(capsule.frames(capsule.stamps_ns(110, 15)), capsule.camera, backwards)
