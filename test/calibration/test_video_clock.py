from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from capsule_pose_ros.calibration.tracker import smoothed
from capsule_pose_ros.calibration.video_clock import _line_up, _watch, find_video_clock, fit_clock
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


CAPSULE = SimulatedCapsule(seed=3, motion="tumbling")
TRUTH = CAPSULE.path.trajectory(np.arange(240) * 10**9 // 30)


@pytest.fixture(scope="module")
def video():
    return list(CAPSULE.frames(CAPSULE.stamps_ns(110, 15)))


def noisy(poses):
    rng = np.random.default_rng(0)
    rotations = poses.rotations * Rotation.from_rotvec(rng.normal(0, np.radians(0.5), (len(poses), 3)))
    quats_xyzw = rotations.as_quat() * rng.choice([-1, 1], (len(poses), 1))
    return Trajectory(poses.stamps_ns, poses.positions_m + rng.normal(0, 0.002, (len(poses), 3)), quats_xyzw)


def test_smoothing_removes_noise_and_bridges_no_gap():
    kept = np.r_[0:100, 140:141, 170:240]
    truth, smooth = TRUTH.select(kept), smoothed(noisy(TRUTH).select(kept))
    assert (smooth.stamps_ns == truth.stamps_ns).all()
    assert np.std(smooth.positions_m - truth.positions_m) < 0.0008
    assert np.degrees(np.median((smooth.rotations.inv() * truth.rotations).magnitude())) < 0.5


def test_a_noisy_tracker_on_a_wall_clock_is_lined_up_within_the_margin(video):
    offset_ns = 1_700_000_000_123_000_000
    clock = find_video_clock(video, CAPSULE.camera, noisy(replace(TRUTH, stamps_ns=TRUTH.stamps_ns + offset_ns)))
    assert abs(clock.offset_ns - offset_ns) <= clock.uncertainty_ns < 40_000_000


@pytest.mark.parametrize("tracked", [TRUTH, noisy(TRUTH)])
def test_poses_that_only_turn_alike_are_refused(video, tracked):
    with pytest.raises(InputError, match="do not explain"):
        find_video_clock(video, CAPSULE.camera, replace(tracked, positions_m=-tracked.positions_m))


def test_where_the_turns_say_nothing_the_corners_give_the_offset(video):
    turns, motion = _watch(video, CAPSULE.camera)
    still = replace(turns, quats_xyzw=np.tile([0.0, 0, 0, 1], (len(turns), 1)))
    take = CAPSULE.path.trajectory(np.arange(-150, 450) * 10**9 // 30)
    clock = _line_up(still, motion, replace(take, stamps_ns=take.stamps_ns + 7_123_000_000))
    assert abs(clock.offset_ns - 7_123_000_000) <= clock.uncertainty_ns < 40_000_000
    with pytest.raises(InputError, match="do not turn alike"):
        _line_up(still, motion, take.select(slice(380, None)))
