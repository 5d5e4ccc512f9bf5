"""The resting part of the wall, on made-up matches."""

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.wall_fit import Found, fit_hard
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.resection import resect
from capsule_pose_ros.vision.view import pixel_rays

VIEW = CameraModel(240, 240, 94.0, 94.0, 119.5, 119.5)
DEPTH_M, COUNT = 0.035, 220


def fitted(displacement, seed):
    """The camera is at the origin."""
    rng = np.random.default_rng(seed)
    rays = pixel_rays(VIEW, rng.uniform(10, 230, (COUNT, 2)))
    mapped_m = rays * DEPTH_M * (1.3 + 0.3 * np.sin(3 * rays[:, :1])) / np.linalg.norm(rays, axis=1, keepdims=True)
    matches = matches_at(VIEW.project(mapped_m + displacement(mapped_m, rng)) + rng.normal(0, 0.25, (COUNT, 2)), 0.2)
    matches["correlation"], points_m = 0.9, mapped_m.astype(np.float32)
    rigid = resect(VIEW.matrix, Pose.identity(), points_m, matches, np.array([12.0, 8, 5, 3, 2]), np.ones(6))
    return fit_hard(VIEW.matrix, Found(*rigid, np.arange(COUNT), points_m, matches), DEPTH_M, Forecast(), 0.8)


def ring(points_m, rng):
    height = np.maximum(1 - np.square((points_m[:, :1] - rng.uniform(0.005, 0.02)) / 0.014), 0) ** 2
    return -0.15 * height * (points_m - (0, 0.01, 0.015)) * (0, 1, 1)


def bend(points_m, rng):
    waves = rng.standard_normal((3, 3))
    waves *= 2 * np.pi / 0.09 / np.linalg.norm(waves, axis=0)
    return 0.0015 * np.sin(points_m @ waves + rng.uniform(0, 2 * np.pi, 3))


@pytest.mark.parametrize("seed", range(5))
def test_the_wall_beside_a_ring_gives_the_pose(seed):
    fit = fitted(ring, seed)
    assert np.linalg.norm(fit.camera_T_world.position_m) < 0.0002
    assert fit.displacement_m < 0.0001


def test_no_part_of_a_bent_wall_rests():
    assert {fitted(bend, seed).basis for seed in range(30)} == {Basis.WHOLE}
