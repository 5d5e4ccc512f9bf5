"""The lens, the readout time and the doubts of a map, on made-up observations of a ball of wall around the camera."""

from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.lens_fit import fit_camera, with_fit
from capsule_pose_ros.mapping.mapper import MappingError, first_priors
from capsule_pose_ros.mapping.softness import wall_explains
from capsule_pose_ros.mapping.uncertainty import departure_variances, shape_sigmas
from capsule_pose_ros.training.lenses import lens_change
from capsule_pose_ros.training.recovery import checked_sigmas
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.patches import Patches

VIEW = CameraModel(240, 240, 130.0, 130.0, 119.5, 119.5)
ROWS, PERIOD_S, NOISE_PX = np.arange(50), 0.1, 0.15


def wandering(time_s):
    wave = np.sin(time_s * np.array([2.1, 1.3, 1.7, 1.2, 0.83, 1.1]) + np.arange(6))
    return Pose.from_rotvec(0.012 * wave[:3], 0.7 * wave[3:])


def filmed(lens=VIEW, path=wandering, sway_m=0.0, landmarks=700):
    """Seen through `lens` but taken to be `VIEW`, and adjusted."""
    random, seen = np.random.default_rng(0), []
    points_m = unit(random.normal(size=(landmarks, 3))) * random.uniform(0.03, 0.045, (landmarks, 1))
    for time_s in PERIOD_S * ROWS:
        wall_m = points_m + sway_m * np.sin(points_m[:, [1, 2, 0]] / 0.012 + 3 * time_s)
        rows = np.flatnonzero(unit(path(time_s).inverse().apply(wall_m))[:, 2] > 0.75)
        middle, last = (lens.project(path(at).inverse().apply(wall_m[rows])) for at in (time_s, time_s + 1e-4))
        pixels = middle + (last - middle) * 1e4 * lens.readout_s * (middle[:, 1:] / lens.height - 0.5)
        seen.append((rows, matches_at(pixels + random.normal(0, NOISE_PX, pixels.shape), NOISE_PX)))
    keyframes = Keyframes(0 * ROWS, ROWS, ROWS * round(1e9 * PERIOD_S), 0 * ROWS, Poses.of(map(path, PERIOD_S * ROWS)))
    wall = Map.empty().extended(Patches.blank(landmarks)._replace(points_m=points_m.astype(np.float32)))
    truth = Reconstruction((RigCamera(VIEW),), keyframes, (), wall, Observations.gather(seen), lenses=(VIEW,))
    truth = truth.with_landmarks(np.bincount(truth.observations.landmarks, minlength=landmarks) >= 4)
    return adjust(truth, (4.0, 2.0, 1.0, 0.25)).reconstruction, keyframes.poses


def test_a_wrong_lens_and_a_rolling_shutter_are_found_together():
    lens = replace(VIEW, fx=135.0, fy=134.0, cx=122.0, distortion=(-0.02, 0.0, 0.0, 0.0, 0.0), readout_s=0.025)
    bent, _ = filmed(lens)
    mended = with_fit(bent, fit_camera(bent, VIEW, 0.01))
    (found,) = mended.lenses
    assert found.matrix == pytest.approx(lens.matrix, abs=0.5)
    assert found.distortion[0] == pytest.approx(-0.02, abs=0.005)
    assert found.readout_s == pytest.approx(0.025, abs=0.002)
    assert np.median(adjust(mended, (0.0,)).chi2) < 1.6 < np.median(adjust(bent, (0.0,)).chi2)


def test_a_change_of_lens_is_measured_by_how_far_the_view_moves():
    assert lens_change(VIEW, VIEW, replace(VIEW, cx=VIEW.cx + 2.6)) == pytest.approx(2.6 / 130)


def test_a_right_lens_is_left_alone():
    assert not fit_camera(filmed()[0], VIEW, 0.01).error.any()


def test_a_straight_path_says_nothing_of_the_focal_length():
    straight, _ = filmed(
        replace(VIEW, fx=136.0, fy=136.0), lambda time_s: Pose.from_rotvec([0, 0, 0.004 * time_s], [0, 0, 0])
    )
    fit = fit_camera(straight, VIEW, 0.01)
    assert not fit.error.any()
    assert np.sqrt(fit.covariance[0, 0]) > 0.008


def test_a_map_that_a_moving_wall_has_bent_is_refused():
    assert (checked_sigmas(filmed()[0], np.zeros(2), np.zeros(2)) < (0.0003, 0.01)).all()
    with pytest.raises(MappingError, match="may be bent"):
        checked_sigmas(filmed(sway_m=0.002)[0], np.zeros(2), np.zeros(2))


def test_an_error_that_the_near_patches_share_widens_the_maps_doubt():
    clean, truth = filmed()
    seen, shifts_px = clean.observations, np.zeros((len(clean.observations.keyframes), 2))
    is_near = np.linalg.norm(clean.map.points_m, axis=1)[seen.landmarks] < 0.0375
    shifts_px[:, 0] = 0.5 * is_near * np.sin(seen.keyframes / 8)
    biased = adjust(replace(clean, observations=seen.shifted(shifts_px)), (1.0, 0.25)).reconstruction
    errors, sigmas = np.sqrt(departure_variances(biased.keyframes.poses, truth, 0.04)), shape_sigmas(biased)
    assert (sigmas > errors).all()
    assert (sigmas > 2 * shape_sigmas(clean)).all()


@pytest.mark.parametrize(
    ("sway_m", "label_sigma_m", "explained"), [(5e-4, 0, True), (0, 5e-4, False), (3e-4, 0.005, False)]
)
def test_a_moving_wall_is_told_from_poses_that_are_off(sway_m, label_sigma_m, explained):
    reconstruction, truth = filmed(sway_m=sway_m)
    given = Poses(
        truth.rotations, truth.positions_m + np.random.default_rng(1).normal(0, label_sigma_m, (len(ROWS), 3))
    )
    assert wall_explains(reconstruction, first_priors(given, 0.04)) == explained
