"""The adjustment of a growing map's newest keyframes, on made-up observations."""

from dataclasses import replace

import numpy as np
import pytest
from ball import FIRST, NOISE_PX, noise, scene

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.reconstruction import RigCamera
from capsule_pose_ros.mapping.growing_map import RECORD, GrowingMap
from capsule_pose_ros.mapping.readout import readout_shifts_px, step_rates
from capsule_pose_ros.mapping.window import WindowProblem
from capsule_pose_ros.mapping.window_equations import Points, Sweeps
from capsule_pose_ros.vision.matching import matches_at, pixels_of
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.shutter import RowTimes

COUNT = 20
RIGHT = RigCamera(FIRST.view, Pose.from_rotvec([0.004, 0, 0], [0, 0.2, 0]))


def filmed(cameras=(FIRST,)):
    """At 15 frames/s, with the landmarks that several keyframes show."""
    truth = scene(cameras, COUNT)
    truth = replace(truth, keyframes=replace(truth.keyframes, stamps_ns=np.arange(COUNT) * 10**9 // 15))
    return truth.with_landmarks(np.bincount(truth.observations.landmarks, minlength=len(truth.map)) > 5)


def problem(truth, poses, fixed, points_m, held=False, readout_s=0.0):
    seen, count = truth.observations, len(points_m)
    points = Points(points_m, np.full(count, held), np.ones(count), seen.first_keyframes(count), *np.zeros((2, count)))
    times = RowTimes(truth.view, truth.view).at(pixels_of(seen.matches))
    sweeps = Sweeps(times, readout_s, step_rates(truth.keyframes))
    return WindowProblem(truth.cameras, poses, fixed, points, seen, sweeps, np.zeros(COUNT))


@pytest.mark.parametrize(("cameras", "held"), [((FIRST,), False), ((FIRST, RIGHT), False), ((FIRST,), True)])
def test_rough_poses_come_back_and_what_is_fixed_stays(cameras, held, disturbed, apart):
    truth, steps, fixed = filmed(cameras), noise([2e-4, 4e-3], 1, COUNT), 6
    steps[:fixed] = 0
    poses, points_m = truth.keyframes.poses, truth.map.points_m.astype(float)
    start_m = points_m + np.random.default_rng(2).normal(0, 0 if held else 1e-4, points_m.shape)
    fit = problem(truth, disturbed(poses, steps), fixed, start_m, held).adjust()
    assert (apart(fit.poses.select(slice(fixed, None)), poses.select(slice(fixed, None))) < (6e-5, 1.5e-3)).all()
    assert np.allclose(fit.poses.matrices[:fixed], poses.matrices[:fixed])
    assert np.allclose(fit.points_m, start_m) == held
    assert 1 < fit.chi2.mean() < 2


def test_an_outlier_shows_in_its_own_row():
    truth = filmed()
    truth.observations.matches["x"][[7, 300]] += 30 * NOISE_PX
    fit = problem(truth, truth.keyframes.poses, 6, truth.map.points_m.astype(float)).adjust()
    assert np.flatnonzero(fit.chi2 > 100).tolist() == [7, 300]


@pytest.mark.parametrize("assumed_s", [0.018, 0.02, 0.023])
def test_free_keyframes_tell_the_readout(assumed_s):
    truth = replace(filmed(), lenses=(replace(FIRST.view, readout_s=0.02),))
    truth = replace(truth, observations=truth.observations.shifted(readout_shifts_px(truth)))
    free = problem(truth, truth.keyframes.poses, 0, truth.map.points_m.astype(float), readout_s=assumed_s)
    shortfall_s, weight = free.readout_shortfall()
    assert weight**-0.5 < 0.001
    assert assumed_s + shortfall_s == pytest.approx(0.02, abs=3 * weight**-0.5)


@pytest.mark.parametrize(
    ("step_m", "is_new", "size"), [(0.01, True, 10), (0.0015, True, 19), (0.0001, True, 32), (0.0001, False, 10)]
)
def test_on_new_wall_the_window_reaches_further_back_the_less_the_camera_travels(step_m, is_new, size):
    grown, record = GrowingMap(FIRST.view), np.zeros(1, RECORD)
    blank = np.zeros(grown.pyramids.shape[1:], np.int8)
    wall = Patches.blank(1)._replace(points_m=np.array([[0, 0, 0.04]], np.float32))
    for number in range(70):
        grown.append(10**8 * number, blank, Pose.from_rotvec([(number - 69) * step_m, 0, 0], np.zeros(3)))
        record["host"] = number * is_new
        grown.add_observations(grown.add_landmarks(wall, record), matches_at(np.zeros((1, 2)), 1.0))
    assert len(grown) - grown.window()[0] == size
