"""Structure from motion on rendered video, with the motions and scenes that are known to corrupt it."""

import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.mapping.anchoring import fit_to_priors
from capsule_pose_ros.mapping.pieces import Video, find_pieces
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.stomach import Anatomy
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule(seed=7)


def film(capsule, poses):
    rectify = Rectifier(capsule.camera, working_view(capsule.camera))
    return [build_pyramid(capsule.renderer.render(pose, i), rectify) for i, pose in enumerate(poses)]


def pieces_of(capsule, *clips):
    pyramids, stretches = np.concatenate(clips), np.arange(len(clips)).repeat(list(map(len, clips)))
    return find_pieces(
        Video(working_view(capsule.camera), np.arange(len(pyramids)) * 10**8, stretches, pyramids.__getitem__)
    )


def worst_error_m(piece, poses):
    truth, found = Poses.of(poses).select(piece.rows), piece.poses()
    fit, _ = fit_to_priors(found, [PosePriors.isotropic(np.arange(len(truth)), truth, (0.01, 1.0))])
    return np.linalg.norm(fit.poses(found).positions_m - truth.positions_m, axis=1).max()


def turning(pose, count):
    return [pose @ Pose.from_rotvec([0, 0, 0], [0, 0.06 * i, 0]) for i in range(count)]


@pytest.fixture(scope="module")
def walk(capsule):
    poses = [capsule.path.pose(i / 12) for i in range(50)]
    return poses, film(capsule, poses)


def test_a_start_at_rest_and_bad_frames_do_no_harm(capsule, walk):
    poses, pyramids = [walk[0][0]] * 15 + walk[0], film(capsule, [walk[0][0]] * 15) + walk[1]
    pyramids[40:46] = [np.zeros_like(pyramids[0])] * 6
    piece = pieces_of(capsule, pyramids)[0]
    assert np.array_equal(piece.rows, np.r_[:40, 46:65])
    assert worst_error_m(piece, poses) < 0.0006


def test_pure_rotation_starts_no_map(capsule):
    assert not pieces_of(capsule, film(capsule, turning(capsule.path.pose(0), 30)))


def test_a_turn_on_the_spot_ends_a_piece_before_the_scale_is_lost(capsule, walk):
    later = turning(walk[0][-1], 45)
    later += [later[-1] @ Pose.from_rotvec([0.0004 * i, 0.0002 * i, 0], [0, 0, 0]) for i in range(20)]
    piece = pieces_of(capsule, walk[1] + film(capsule, later))[0]
    assert 50 <= len(piece) < 95
    assert worst_error_m(piece, walk[0] + later) < 0.001


def test_runs_are_joined_where_they_show_one_wall_and_nowhere_else(capsule, walk):
    rolled = [pose @ Pose.from_rotvec([0.002, 0.001, -0.001], [0.1, 0, 2.0]) for pose in walk[0][35:10:-1]]
    other = SimulatedCapsule(seed=7, anatomy=Anatomy(4))
    foreign = film(other, [other.path.pose(i / 12) for i in range(25)])
    joined, apart, *_ = pieces_of(capsule, walk[1], film(capsule, rolled), foreign)
    assert np.array_equal(joined.rows, np.arange(75))
    assert worst_error_m(joined, walk[0] + rolled) < 0.001
    assert apart.rows.min() >= 75


@pytest.mark.parametrize("heading", [(1.0, 0.0, 0.0), (0.7, 0.2, 0.6)])
def test_a_flat_wall_gives_the_right_one_of_its_two_motions(capsule, heading):
    view, random = working_view(capsule.camera), np.random.default_rng(0)
    noise = sum(size * cv2.GaussianBlur(random.normal(size=(900, 900)), (0, 0), size) for size in (2, 5, 10))
    wall = (np.exp(0.15 * noise / noise.std())[:, :, None] * (70, 80, 160)).clip(0, 255).astype(np.uint8)
    # The wall is the plane z = 30 mm, with texels of 0.2 mm.
    world_H_wall = np.array([[2e-4, 0, -0.09], [0, 2e-4, -0.09], [0, 0, 0.03], [0, 0, 1]])
    poses = [Pose.from_rotvec(0.0004 * i * np.array(heading), [0.2, 0.004 * i, 0.01 * i]) for i in range(40)]
    homographies = (view.matrix @ pose.inverse().matrix @ world_H_wall for pose in poses)
    pyramids = [build_pyramid(cv2.warpPerspective(wall, each, (view.width, view.height))) for each in homographies]
    (piece,) = pieces_of(capsule, pyramids)
    assert len(piece) == 40
    assert worst_error_m(piece, poses) < 0.0003
