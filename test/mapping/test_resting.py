"""Mapping a rendered stomach through which fast rings travel."""

from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes
from capsule_pose_ros.mapping.mapper import refine, start
from capsule_pose_ros.mapping.resting import refine_at_rest
from capsule_pose_ros.mapping.settings import REST, SOFTNESS
from capsule_pose_ros.mapping.softness import held, sampled, wall_moves
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view

ROWS, PERIOD_S = np.arange(120), 0.1


@pytest.fixture(scope="module")
def rigidly_mapped():
    capsule = SimulatedCapsule(seed=7, anatomy=Anatomy(peristalsis=Peristalsis(0.15, 0.06, 0.006)))
    rectify = Rectifier(capsule.camera, view := working_view(capsule.camera))
    poses = [capsule.path.pose(time_s) for time_s in PERIOD_S * ROWS]
    images = (capsule.renderer.render(pose, PERIOD_S * row) for row, pose in enumerate(poses))
    pyramids = np.array([build_pyramid(image, rectify) for image in images])
    keyframes = Keyframes(0 * ROWS, ROWS, ROWS * round(1e9 * PERIOD_S), 0 * ROWS, Poses.of(poses))
    reconstruction = refine(refine(start(view, keyframes, pyramids), pyramids, 4), pyramids, 2)
    return reconstruction, pyramids, TrueWall(capsule.stomach)


def test_rings_are_a_wall_that_moves_and_also_rests(rigidly_mapped):
    sample = sampled(*rigidly_mapped[:2])
    assert wall_moves(sample)
    assert not wall_moves(sample, SOFTNESS.restless_quantile)


def test_the_rounds_at_rest_leave_the_resting_wall(rigidly_mapped):
    before, pyramids, wall = rigidly_mapped
    after = held(before)
    for number in range(REST.seeding_rounds + 1):
        after = refine_at_rest(after, pyramids, number)
    old_m, new_m = (wall.distances_m(each.map.points_m) for each in (before, after))
    assert np.mean(new_m > 0.001) < 0.1 < 0.2 < np.mean(old_m > 0.001)
    assert np.sum(abs(new_m) < 0.0003) > 2 * np.sum(abs(old_m) < 0.0003)


def test_keyframes_that_have_strayed_are_held_at_their_given_poses(rigidly_mapped, disturbed, apart):
    before, pyramids, _ = rigidly_mapped
    given = before.priors[0].poses
    strayed = replace(before.keyframes, poses=disturbed(given, np.full((len(ROWS), 6), 0.0005)))
    after = refine(held(replace(before, keyframes=strayed)), pyramids, 2)
    assert apart(after.keyframes.poses, given)[0] < 1e-5
