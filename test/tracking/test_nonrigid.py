"""The non-rigid fit, on made-up matches of a wall whose pose and displacement are known."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.metrics import CHI2_95_6DOF, mahalanobis_squared
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.tracking.field_fit import NOISE_SCALE
from capsule_pose_ros.tracking.nonrigid import NONRIGID, THOROUGH, fit_change, fit_nonrigid, fit_strain
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.resection import resect, stepped
from capsule_pose_ros.vision.view import pixel_rays

VIEW = CameraModel(240, 240, 140.0, 140.0, 119.5, 119.5)
DEPTH_M, SIGMA_PX, COUNT = 0.03, 0.2, 120
TRUE_T_WORLD = Pose.from_rotvec([0.01, -0.02, 0.005], [0.4, -0.9, 0.3])


def sway(size_m):
    """A draw from the Gaussian process of docs/method.md, with the part that moves the whole wall."""

    def draw(points_m, rng):
        apart = cdist(points_m, points_m, "sqeuclidean") / (2 * DEPTH_M) ** 2
        local, broad = ((1 + apart / reach**2) ** -2 for reach in (NONRIGID.local_reach, NONRIGID.broad_reach))
        factor = np.linalg.cholesky(local + NONRIGID.broad_variance * broad + 1e-9 * np.eye(COUNT))
        shift_m, turn_m = rng.normal(0, NONRIGID.unseen_sizes, (2, 3))
        return size_m * (factor @ rng.standard_normal((COUNT, 3)) + shift_m + np.cross(turn_m / DEPTH_M, points_m))

    return draw


def bulge(points_m, _):
    """One side of the wall comes 1 mm inwards, in a shape that is not the fit's own."""
    return np.exp(-np.square(points_m - [0.015, 0, DEPTH_M]).sum(axis=1, keepdims=True) / 0.02**2) * [-0.001, 0, 0]


def fitted(displacement, seed, outliers=0, least_size_m=0.0):
    """The fit, its error as a pose step, and the error of the rigid fit from which it starts."""
    rng = np.random.default_rng(seed)
    rays = pixel_rays(VIEW, rng.uniform(10, 230, (COUNT, 2)))
    mapped_m = rays * DEPTH_M * (1.3 + 0.3 * np.sin(3 * rays[:, :1])) / np.linalg.norm(rays, axis=1, keepdims=True)
    pixels = VIEW.project(mapped_m + displacement(mapped_m, rng)) + rng.normal(
        0, SIGMA_PX * NOISE_SCALE**0.5, (COUNT, 2)
    )
    pixels[:outliers] += 15
    points_m, matches = TRUE_T_WORLD.inverse().apply(mapped_m).astype(np.float32), matches_at(pixels, SIGMA_PX)
    guess = stepped(TRUE_T_WORLD, np.repeat([0.0003, -0.01], 3))
    rigid, chi2 = resect(VIEW.matrix, guess, points_m, matches, np.array([12.0, 8, 5, 3, 2, 1.5, 1]), np.ones(6))
    fit = fit_nonrigid(VIEW.matrix, rigid, points_m, matches, chi2, DEPTH_M, least_size_m, THOROUGH)
    misses = (TRUE_T_WORLD @ pose.inverse() for pose in (fit.camera_T_world, rigid))
    return fit, *(np.concatenate([miss.position_m, miss.rotvec_rad]) for miss in misses)


def distances(trials):
    return mahalanobis_squared(np.array([each[1] for each in trials]), np.array([t[0].covariance for t in trials]))


def test_a_rigid_wall_gives_the_pose_and_no_size_despite_outliers():
    trials = [fitted(sway(0.0), seed, outliers=12) for seed in range(100)]
    assert np.mean(distances(trials) < CHI2_95_6DOF) >= 0.95
    for fit, error, _ in trials[:10]:
        assert np.linalg.norm(error[:3]) < 1e-4 and np.linalg.norm(error[3:]) < 0.002
        assert fit.size_m < 3e-5
        assert fit.chi2[:12].min() > 1000 and np.median(fit.chi2[12:]) < 4


@pytest.mark.parametrize(("size_m", "most_scale"), [(1e-4, 2.5), (3e-4, 1.6), (6e-4, 1.4)])
def test_a_swaying_wall_gives_its_size_and_a_covariance_of_the_right_scale(size_m, most_scale):
    trials = [fitted(sway(size_m), seed) for seed in range(400)]
    assert np.median([fit.size_m for fit, *_ in trials]) == pytest.approx(size_m, rel=0.3)
    error_m, rigid_error_m = (np.median([np.linalg.norm(each[k][:3]) for each in trials]) for k in (1, 2))
    assert error_m < 0.9 * rigid_error_m
    # The factor that the covariance needs to hold 95% of the errors. It exceeds 1, and most where the sway is hardly
    # above the noise, since the fit takes its own estimate of the size as certain.
    assert 0.9 < np.quantile(distances(trials), 0.95) / CHI2_95_6DOF < most_scale


def test_a_bulge_is_explained_and_its_error_stays_within_the_bounds():
    trials = [fitted(bulge, seed) for seed in range(20)]
    assert distances(trials).max() < CHI2_95_6DOF
    assert all(5e-5 < fit.size_m < 3e-4 and np.median(fit.chi2) < 4 for fit, *_ in trials)


def test_a_wall_that_is_known_to_move_keeps_a_wide_covariance_while_it_rests():
    fit = fitted(sway(0.0), 0, least_size_m=0.001)[0]
    assert fit.size_m == pytest.approx(0.001)
    assert np.diag(fit.covariance)[:3].min() > 0.001**2


@pytest.mark.parametrize("change_m", [0.0, 0.0003])
def test_a_change_of_shape_is_told_from_an_error_along_the_earlier_rays(change_m):
    rng, moved_T_first = np.random.default_rng(0), Pose.from_rotvec([0.005, 0.002, 0.0], [0.0, -0.1, 0.2])
    rays = unit(pixel_rays(VIEW, rng.uniform(10, 230, (COUNT, 2))))
    true_m = rays * DEPTH_M * (1.3 + 0.3 * np.sin(3 * rays[:, :1]))
    seen_m = (true_m + 0.001 * np.sin(2 * rays[:, 1:2] + 3 * rays[:, :1]) * rays).astype(np.float32)
    pixels = VIEW.project(moved_T_first.apply(true_m + sway(change_m)(true_m, rng)))
    matches = matches_at(pixels + rng.normal(0, SIGMA_PX, (COUNT, 2)), SIGMA_PX)
    size_m, lead = fit_change(VIEW.matrix, moved_T_first, seen_m, matches, rays.astype(np.float32), 0.0005, DEPTH_M)
    assert size_m == pytest.approx(change_m, rel=0.5, abs=0.00004)
    assert lead > 15 if change_m else lead < 3


def test_an_even_strain_is_measured_and_told_from_a_sway():
    def strain_and_lead(displacement):
        rng = np.random.default_rng(0)
        rays = unit(pixel_rays(VIEW, rng.uniform(10, 230, (COUNT, 2))))
        points_m = rays * DEPTH_M * (1.3 + 0.3 * np.sin(3 * rays[:, :1]))
        pixels = VIEW.project(points_m + displacement(points_m, rng)) + rng.normal(0, SIGMA_PX, (COUNT, 2))
        return fit_strain(
            VIEW.matrix, Pose.identity(), points_m.astype(np.float32), matches_at(pixels, SIGMA_PX), DEPTH_M
        )

    strain, lead = strain_and_lead(lambda points_m, _: points_m * [0.015, -0.015, 0.0])
    assert 0.004 < strain < 0.015 and lead > 5
    assert strain_and_lead(sway(0.0))[1] < 1
    assert strain_and_lead(sway(0.0003))[1] < 0
