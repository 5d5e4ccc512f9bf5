import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.vision.patches import Patches

WITHOUT_ROLL = np.arange(6) < 5
ROWS = np.arange(50)


def random_poses(seed):
    return Poses(Rotation.random(50, seed).as_matrix(), np.random.default_rng(seed).normal(size=(50, 3)))


def test_many_poses_compose_and_invert_as_single_ones_do():
    a, b = random_poses(0), random_poses(1)
    singly = Poses.of(a.pose(row).inverse() @ b.pose(row) for row in ROWS)
    assert (a.inverse() @ b).matrices == pytest.approx(singly.matrices)


@pytest.mark.parametrize("roll_rad", [0.0, 1e-3, -2.0, 3.1])
def test_a_miss_keeps_tilt_and_roll_apart(roll_rad):
    poses, shift_m = random_poses(0), np.array([0.1, 0.2, 0.3])
    turn = Pose.from_rotvec([0, 0, 0], [0.2, -0.1, 0]) @ Pose.from_rotvec([0, 0, 0], [0, 0, roll_rad])
    given = Poses(poses.rotations @ turn.rotation, poses.positions_m + shift_m)
    expected = np.tile([*shift_m, 0.2, -0.1, roll_rad], (50, 1))
    assert PosePriors.isotropic(ROWS, given, (1, 1)).misses(poses) == pytest.approx(expected)
    assert PosePriors.isotropic(ROWS, given, (1, 1), WITHOUT_ROLL).misses(poses) == pytest.approx(
        expected * WITHOUT_ROLL
    )


def test_a_motion_prior_does_not_depend_on_the_world_frame():
    poses, priors = random_poses(0), PosePriors.isotropic(ROWS, random_poses(1), (1, 1), origins=ROWS[::-1])
    assert priors.misses(random_poses(2).select(ROWS[:1]) @ poses) == pytest.approx(priors.misses(poses))


def test_an_id_is_never_given_twice():
    landmarks = Map.empty().extended(Patches.blank(4)).select(np.array([False, True, True, False]))
    landmarks = Map.from_arrays(landmarks.to_arrays()).extended(Patches.blank(2))
    assert landmarks.ids.tolist() == [1, 2, 4, 5]
    assert landmarks.rows_of(np.array([5, 1])).tolist() == [3, 0]
    with pytest.raises(KeyError):
        landmarks.rows_of(np.array([3]))
