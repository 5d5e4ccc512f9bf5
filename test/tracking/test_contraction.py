"""A contraction, on made-up matches of a tube's wall."""

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.metrics import CHI2_95_6DOF
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.tracking.course import Course
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.seen_wall import SeenWall
from capsule_pose_ros.tracking.wall_fit import Found, fit_hard
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.resection import resect, step_between
from capsule_pose_ros.vision.view import pixel_rays

VIEW = CameraModel(240, 240, 94.0, 94.0, 119.5, 119.5)
DEPTH_M, COUNT, RADIUS_M = 0.035, 220, 0.028
# The tube runs along x through this point. The camera is at the origin.
AXIS_M, ACROSS = np.array([0.0, 0.01, 0.005]), np.array([0.0, 1.0, 1.0])


def tube(rng):
    """Points of its wall, their inward normals, and their patches' axes."""
    rays = pixel_rays(VIEW, rng.uniform(10, 230, (COUNT, 2)))
    a, b, c = np.square(rays * ACROSS).sum(axis=1), rays @ AXIS_M, AXIS_M @ AXIS_M - RADIUS_M**2
    points_m = rays * ((b + np.sqrt(b * b - a * c)) / a)[:, None]
    inwards, along = unit((AXIS_M - points_m) * ACROSS), np.tile([1.0, 0.0, 0.0], (COUNT, 1))
    axes_m = 0.0003 * np.stack([along, np.cross(along, inwards)], axis=1)
    return points_m.astype(np.float32), inwards, axes_m.astype(np.float32)


def fitted(displacement, seed, forecast=None):
    rng = np.random.default_rng(seed)
    points_m, inwards, axes_m = tube(rng)
    pixels = VIEW.project(points_m + displacement(points_m, inwards, rng)) + rng.normal(0, 0.25, (COUNT, 2))
    matches = matches_at(pixels, 0.2)
    matches["correlation"] = 0.9
    rigid = resect(VIEW.matrix, Pose.identity(), points_m, matches, np.array([12.0, 8, 5, 3, 2]), np.ones(6))
    found = Found(*rigid, np.arange(COUNT), points_m, matches)
    return fit_hard(VIEW.matrix, found, axes_m, DEPTH_M, forecast or Forecast(), 0.8)


def ring(points_m, inwards, rng):
    return 0.004 * np.maximum(1 - np.square((points_m[:, :1] - rng.uniform(0.005, 0.02)) / 0.016), 0) ** 2 * inwards


def broad_ring(points_m, inwards, rng):
    return (0.001 + 0.003 * np.exp(-np.square((points_m[:, :1] - rng.uniform(-0.01, 0.01)) / 0.02))) * inwards


def bend(points_m, _, rng):
    waves = rng.standard_normal((3, 3))
    waves *= 2 * np.pi / 0.09 / np.linalg.norm(waves, axis=0)
    return 0.0015 * np.sin(points_m @ waves + rng.uniform(0, 2 * np.pi, 3))


@pytest.mark.parametrize("seed", range(5))
def test_the_wall_beside_a_ring_gives_the_pose(seed):
    wall = fitted(ring, seed)
    assert wall.basis is Basis.RESTING
    assert np.linalg.norm(wall.fit.camera_T_world.position_m) < 0.0003
    assert wall.displacement_m < 0.0001


@pytest.mark.parametrize("seed", range(5))
def test_a_ring_that_fills_the_view_gives_a_pose_with_a_wider_covariance(seed):
    fit = fitted(broad_ring, seed).fit
    error = step_between(Pose.identity(), fit.camera_T_world)
    assert np.linalg.norm(error[:3]) < 0.0015
    assert error @ np.linalg.solve(fit.covariance, error) < 2 * CHI2_95_6DOF
    assert np.trace(fit.covariance) > 2 * np.trace(fitted(ring, seed).fit.covariance)


def test_a_bent_wall_is_no_contraction():
    assert {fitted(bend, seed).basis for seed in range(30)} == {Basis.WHOLE}


def test_a_young_map_shows_no_contraction():
    assert fitted(ring, 0, Forecast(is_young=True)).basis is Basis.WHOLE


def test_a_tear_is_no_contraction_even_while_the_wall_is_known_to_contract():
    def tear(points_m, *_):
        return (points_m[:, 1:2] > -0.005) * np.array([0.001, 0.0, 0.0])

    def basis(envelope_m, moved_m):
        anchors_m = tube(np.random.default_rng(0))[0]
        wall = SeenWall(np.arange(COUNT), anchors_m, 0 * anchors_m, np.full(COUNT, envelope_m**2), anchors_m)
        return fitted(tear, 0, Forecast(moved_m=moved_m, wall=wall, contracts=True)).basis

    assert basis(0.0001, 0.00008) is Basis.WHOLE
    assert basis(0.003, 0.001) is Basis.MOVING


def course_at(x_m):
    """That of a camera which has rested there."""
    pose, covariance = Pose(np.eye(3), np.array([-x_m, 0.0, 0.0])), 1e-8 * np.eye(6)
    course = Course.at(pose, covariance, DEPTH_M)
    for _ in range(5):
        course = course.advanced(1 / 15).through(pose, covariance)
    return course.advanced(1 / 15)


def test_the_course_steadies_the_pose_and_does_not_favour_a_contraction():
    alone, steadied = (
        [fitted(broad_ring, seed, Forecast(contracts=True, course=course)) for seed in range(5)]
        for course in (None, course_at(0.0))
    )
    alone_m, steadied_m = (
        np.mean([np.linalg.norm(wall.fit.camera_T_world.position_m) for wall in walls]) for walls in (alone, steadied)
    )
    assert steadied_m < 0.6 * alone_m
    assert np.mean([wall.lead for wall in steadied]) == pytest.approx(np.mean([wall.lead for wall in alone]), rel=0.3)


@pytest.mark.parametrize("jerk_m", [0.0005, 0.002, 0.008])
@pytest.mark.parametrize("displacement", [ring, broad_ring])
def test_a_jerk_off_the_course_stays_within_the_covariance(displacement, jerk_m):
    fit = fitted(displacement, 1, Forecast(contracts=True, course=course_at(jerk_m))).fit
    error = step_between(Pose.identity(), fit.camera_T_world)
    assert np.linalg.norm(error[:3]) < 0.0015
    assert error @ np.linalg.solve(fit.covariance, error) < CHI2_95_6DOF


def test_patches_move_and_tilt_with_the_wall_that_was_seen():
    anchors_m, points_m, axes_m = tube(np.random.default_rng(0))[0], *tube(np.random.default_rng(1))[::2]
    slope = np.array([[0, 0, -0.2], [0, 0, 0], [0, 0, 0]], np.float32)
    wall = SeenWall(np.arange(COUNT), anchors_m, anchors_m @ slope, np.zeros(COUNT), anchors_m)
    moves_m, _ = wall.around(Pose.identity(), points_m, axes_m)
    assert np.median(np.abs(moves_m[:, 0] - points_m @ slope)[:, 2]) < 0.0002
    assert np.median(moves_m[:, 1, 2] / axes_m[:, 0, 0]) == pytest.approx(-0.2, rel=0.4)
