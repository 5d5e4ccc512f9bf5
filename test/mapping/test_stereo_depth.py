import numpy as np
import pytest

from capsule_pose_ros.core.camera import RightCamera
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.mapping.stereo import StereoMatcher
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule(seed=7)


def measure(capsule, left_T_right, left_bgr, right_bgr):
    view = working_view(capsule.camera)
    matcher = StereoMatcher(view, RightCamera(capsule.camera, left_T_right))
    return matcher.measure(build_pyramid(left_bgr, Rectifier(capsule.camera, view)), matcher.right_pyramid(right_bgr))


@pytest.mark.parametrize("position_m", [(0.004, 0, 0), (0.0005, -0.003, 0.0003)])
def test_an_unrectified_pair_gives_the_true_depth_within_its_deviation(capsule, position_m):
    pose, left_T_right = capsule.path.pose(9.0), Pose.from_rotvec(position_m, [0.03, -0.06, 0.05])
    found = measure(
        capsule, left_T_right, capsule.renderer.render(pose), capsule.renderer.render(pose @ left_T_right, 1)
    )
    columns, rows = np.rint(capsule.camera.project(found.points_m)).astype(int).T
    errors = found.points_m[:, 2] / TrueWall(capsule.stomach).depth_m(capsule.camera, pose)[rows, columns] - 1
    assert len(errors) > 80 and abs(np.median(errors)) < 0.01 and np.median(np.abs(errors)) < 0.02
    assert 0.5 < np.mean(np.abs(errors) < found.depth_sigmas) < 0.92


def test_a_right_frame_that_is_dark_or_from_elsewhere_gives_no_points(capsule):
    left_bgr, left_T_right = capsule.image(9.0), Pose.from_rotvec([0.004, 0, 0], [0, 0, 0])
    for right_bgr in np.zeros_like(left_bgr), capsule.image(20.0), left_bgr:
        assert not len(measure(capsule, left_T_right, left_bgr, right_bgr).points_m)
    assert not len(measure(capsule, left_T_right, np.zeros_like(left_bgr), left_bgr).points_m)
