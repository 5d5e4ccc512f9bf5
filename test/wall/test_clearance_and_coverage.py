from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.wall.clearance import Clearance
from capsule_pose_ros.wall.coverage import Coverage
from capsule_pose_ros.wall.regions import largest_regions
from capsule_pose_ros.wall.surface import build_surface

# A field of 90 degrees: one face of a cube.
CAMERA = CameraModel(200, 200, 100.0, 100.0, 99.5, 99.5)
CUBE = [
    Pose.from_rotvec([0, 0, 0], np.pi / 2 * np.array(turn)) for turn in [*np.eye(3)[:2], *-np.eye(3)[:2], (2, 0, 0)]
]


@pytest.fixture(scope="module")
def sphere(ball):
    return build_surface(ball, 0.03)


def at(*position_mm):
    return Pose(np.eye(3), 1e-3 * np.array(position_mm))


@pytest.mark.parametrize("position_mm", [(0, 0, 0), (5, -12, 9), (0, 28, 0)])
def test_clearance_is_the_distance_to_the_wall(sphere, position_mm):
    assert 1e3 * Clearance(sphere).at(at(*position_mm)) == pytest.approx(30 - np.linalg.norm(position_mm), abs=0.4)


def test_clearance_is_unknown_towards_unmapped_wall_and_outside(sphere):
    clearance = Clearance(sphere.select(sphere.vertices_m[:, 2] < 0.015))
    assert 1e3 * clearance.at(at(0, 0, -10)) == pytest.approx(20, abs=0.4)
    for position_mm in (0, 0, 5), (0, 0, 27), (19, 0, 20), (0, 0, -33), (0, 500, 0):
        assert np.isnan(clearance.at(at(*position_mm))), position_mm
    assert np.isnan(Clearance(sphere.select(np.zeros(len(sphere), bool))).at(at(0, 0, 0)))


def test_clearance_takes_the_label_field_out_of_a_published_pose(sphere):
    labels = LabelCorrection(LabelField(np.full(12, 1e-6), np.zeros((1, 12)), np.array([[0.003, 0, 0, 0, 0, 0]])))
    camera_T_map = at(20, 0, 0).inverse()
    published = (labels.at(camera_T_map)[0] @ camera_T_map).inverse()
    assert 1e3 * Clearance(replace(sphere, labels=labels)).at(published) == pytest.approx(10, abs=0.4)


def test_coverage_counts_the_faces_of_a_cube_and_shows_the_one_that_was_missed(sphere):
    coverage = Coverage(sphere, CAMERA)
    for number, pose in enumerate(CUBE, 1):
        coverage.add(pose)
        assert coverage.share == pytest.approx(number / 6, abs=0.015)
    (missed,) = largest_regions(sphere, ~coverage.seen & (np.abs(sphere.vertices_m[:, 2]) > 0.02))
    assert missed.centre_m == pytest.approx([0, 0, 0.03], abs=0.002)


def test_a_border_and_a_nearer_wall_hide_what_is_behind_them(sphere):
    picture = np.hypot(*np.mgrid[:200, :200] - 99.5) < 100
    coverage = Coverage(sphere, CAMERA, picture)
    coverage.add(at(0, 0, 0))
    assert coverage.share == pytest.approx((1 - np.sqrt(0.5)) / 2, abs=0.005)

    cap = sphere.select(sphere.vertices_m[:, 2] > 0.028)
    vertices_m, faces = np.vstack([sphere.vertices_m, cap.vertices_m / 2]), cap.faces + len(sphere)
    coverage = Coverage(replace(sphere, vertices_m=vertices_m, faces=np.vstack([sphere.faces, faces])), CAMERA)
    coverage.add(at(0, 0, 0))
    z_m = vertices_m[:, 2]
    assert not coverage.seen[z_m > 0.029].any() and coverage.seen[(z_m > 0.023) & (z_m < 0.0275)].all()


def test_what_was_seen_is_kept_when_the_map_grows(sphere):
    coverage = Coverage(sphere.select(sphere.vertices_m[:, 2] > 0), CAMERA)
    coverage.add(at(0, 0, 0))
    coverage.use(sphere)
    z_m = sphere.vertices_m[:, 2]
    assert coverage.seen[np.abs(z_m) > 0.023].all() and not coverage.seen[(z_m > 0) & (z_m < 0.015)].any()
