"""A few right matches give their pose among hundreds of wrong ones, and straight edges prove no place."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.tracking.alignment import GridMatches
from capsule_pose_ros.tracking.place_voting import cast_votes, count_once, new_ballots, propose
from capsule_pose_ros.tracking.search import Approach
from capsule_pose_ros.tracking.wall_fit import Found
from capsule_pose_ros.vision.features import Features
from capsule_pose_ros.vision.matching import matches_at

RADIUS_RAD = 0.15


def ballots_with(right, world_T_camera, owners):
    """The matches `right` have entries that were seen from a little aside. All others lie anywhere, turned anyhow."""
    random, count = np.random.default_rng(0), owners.max() + 1
    rays = unit(np.c_[random.uniform(-0.9, 0.9, (count, 2)), np.ones(count)])
    ahead = unit(np.cross(rays, random.normal(size=(count, 3))))
    axes = RADIUS_RAD * np.stack([ahead, np.cross(rays, ahead)], axis=1)
    descriptors, directions = np.zeros((count, 32), np.int8), np.tile(np.float32([1, 0]), (count, 1))
    features = Features(rays, axes, descriptors, directions, np.zeros((count, 1), np.float32))
    seen = np.stack([rays, axes[:, 0], RADIUS_RAD * rays], axis=1)
    frames_m = (seen * random.uniform(0.02, 0.05, (count, 1, 1)))[owners]
    turns = Rotation.random(len(owners), random).as_matrix()
    turns[right] = Rotation.from_rotvec(random.normal(0, 0.1, (len(right), 3))).as_matrix()
    frames_m[:, 1:] = frames_m[:, 1:] @ turns * random.uniform(0.93, 1.07, (len(owners), 1, 1))
    wrong = np.setdiff1d(np.arange(len(owners)), right)
    frames_m[wrong, 0] = random.uniform(-0.06, 0.06, (len(wrong), 3))
    frames_m = frames_m @ world_T_camera.rotation.T
    frames_m[:, 0] += world_T_camera.position_m
    return new_ballots(features, owners, np.ones(len(owners)), frames_m)


@pytest.mark.parametrize("rotvec_rad", [(0, 0, 0), (2.0, -1.0, 0.5), (0, 3.0, 0)])
def test_six_right_matches_in_800_give_the_pose(rotvec_rad):
    truth, right = Pose.from_rotvec([0.3, -0.2, 0.1], rotvec_rad), np.array([17, 45, 160, 333, 571, 799])
    poses, scores = propose(ballots_with(right, truth, np.arange(800) % 100), 50)
    miss = Pose.from_matrix(poses[scores.argmax()]) @ truth
    assert np.linalg.norm(miss.position_m) < 1e-3
    assert np.linalg.norm(miss.rotvec_rad) < 0.02
    assert np.delete(scores, right[:2]).max() < 4.5 < scores.max()


def test_a_feature_votes_once():
    ballots, votes = ballots_with(np.arange(12), Pose.identity(), np.arange(12) % 4), np.empty(12, np.float32)
    assert cast_votes(ballots, np.eye(3, 4), 1.0, votes) == pytest.approx(12, abs=0.1)
    assert count_once(ballots, votes) == pytest.approx(4, abs=0.1)
    assert np.flatnonzero(votes).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("along_share", "is_promising"), [(0.8, True), (0.05, False)])
def test_a_faint_start_on_straight_edges_is_given_up(along_share, is_promising):
    matches = matches_at(np.zeros((40, 2)), 1.0)
    matches["correlation"], matches["yy"] = 0.7, along_share
    found = Found(Pose.identity(), np.zeros(40), np.arange(40), np.ones((40, 3)), matches)
    assert Approach.of(GridMatches(found, np.zeros((40, 2)), 100)).is_promising == is_promising
