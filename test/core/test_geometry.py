import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose, eyes_m
from capsule_pose_ros.core.trajectory import Trajectory

seeds = pytest.mark.parametrize("seed", range(20))


def random_poses(seed, count):
    random = np.random.default_rng(seed)
    return [Pose.from_quat(random.normal(size=3), random.normal(size=4)) for _ in range(count)]


@seeds
def test_poses_form_a_group(seed):
    a, b, c = random_poses(seed, 3)
    assert np.allclose(((a @ b) @ c).matrix, (a @ (b @ c)).matrix)
    assert np.allclose((a @ a.inverse()).matrix, np.eye(3, 4))
    assert np.allclose((a @ b).apply(c.position_m), a.apply(b.apply(c.position_m)))
    assert np.allclose(Pose.from_quat(a.position_m, a.quat_xyzw).matrix, a.matrix)
    assert np.allclose(eyes_m(a.inverse().matrix), a.position_m)


def test_the_camera_looks_along_the_links_x_with_its_z_up():
    assert np.allclose(LINK_T_OPTICAL.apply(np.array([[0, 0, 1], [0, -1, 0]])), [[1, 0, 0], [0, 0, 1]])


@seeds
def test_a_trajectory_transforms_like_its_poses(seed):
    left, right, *poses = random_poses(seed, 5)
    moved = Trajectory.from_poses(range(3), poses).transformed(left, right)
    assert np.allclose(moved.pose(1).matrix, (left @ poses[1] @ right).matrix)


def test_interpolation_takes_the_short_way_and_bridges_no_gap():
    stamps_ns = np.array([0, 10, 20, 30, 90]) * 10**6
    quats = Rotation.from_euler("z", [[170], [-170], [-150], [-130], [0]], degrees=True).as_quat()
    trajectory = Trajectory(stamps_ns, np.outer(stamps_ns * 1e-9, [1, 0, 0]), quats)
    poses, covered = trajectory.interpolate(np.array([-1, 5, 30, 60, 90, 91]) * 10**6)
    assert covered.tolist() == [False, True, True, False, True, False]
    assert np.allclose(poses.positions_m[:, 0], [0.005, 0.03, 0.09])
    assert np.isclose(poses.rotations[0].magnitude(), np.pi)


def test_errors_are_distance_and_geodesic_angle():
    (truth,) = random_poses(0, 1)
    estimate = truth @ Pose.from_rotvec([0.003, 0.004, 0], [0, 0.1, 0])
    errors = pose_errors(Trajectory.from_poses([0], [estimate]), Trajectory.from_poses([0], [truth]))
    assert np.allclose(errors, [[0.005], [0.1]])


@pytest.mark.parametrize(("model", "count"), [("plumb_bob", 5), ("rational_polynomial", 8), ("equidistant", 4)])
def test_projection_agrees_with_opencv(model, count):
    random = np.random.default_rng(count)
    camera = CameraModel(640, 480, 300.0, 310.0, 322.0, 236.0, model, tuple(random.normal(0, 0.02, count)))
    points = random.uniform((-1, -1, 1), (1, 1, 2), (50, 3))
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    expected = project(points[None], np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.distortion))[0]
    assert np.allclose(camera.project(points), expected.reshape(-1, 2))
    assert np.allclose(camera.resized(320, 120).project(points), (camera.project(points) + 0.5) / (2, 4) - 0.5)


def test_tolerances_bound_the_worst_direction():
    tolerances, small = Tolerances(0.005, 0.05), np.eye(6) * 1e-8
    assert tolerances.admit(small + np.diag([0.0017**2, 0, 0, 0, 0.017**2, 0]))
    assert not tolerances.admit(small + np.diag([0.0019**2, 0, 0, 0, 0, 0]))
    assert not tolerances.admit(small + np.diag([0, 0, 0, 0, 0.019**2, 0]))
    assert not tolerances.admit(small * np.nan)
