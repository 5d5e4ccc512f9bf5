from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Inheritance, Keyframes, RigCamera
from capsule_pose_ros.map.storage import read_reconstruction, write_reconstruction
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.mapper import MappingError, refine, start, without_keyframes
from capsule_pose_ros.mapping.reseating import followed, has_new_shape, joined
from capsule_pose_ros.mapping.settings import ROUNDS
from capsule_pose_ros.mapping.softness import sampled, wall_moves
from capsule_pose_ros.mapping.stereo_scale import in_metres
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, working_view

SIGMAS = np.array([0.0002, np.radians(0.2)])


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule(seed=7)


def film(capsule, poses):
    rectify, rows = Rectifier(capsule.camera, working_view(capsule.camera)), np.arange(len(poses))
    pyramids = [build_pyramid(capsule.renderer.render(pose, i), rectify) for i, pose in enumerate(poses)]
    return Keyframes(0 * rows, rows, rows * 10**8, 0 * rows, Poses.of(poses)), np.array(pyramids)


@pytest.fixture(scope="module")
def built(capsule, disturbed):
    keyframes, pyramids = film(capsule, [capsule.path.pose(i / 10) for i in range(100)])
    noisy = disturbed(keyframes.poses, np.random.default_rng(0).normal(0, SIGMAS.repeat(3), (100, 6)))
    reconstruction = start(working_view(capsule.camera), replace(keyframes, poses=noisy), pyramids)
    for radius in ROUNDS.search_radii:
        reconstruction = refine(reconstruction, pyramids, radius)
    return reconstruction, pyramids, keyframes.poses


def test_noisy_priors_give_true_poses_and_a_true_wall(capsule, built, apart):
    reconstruction, _, truth = built
    assert apart(reconstruction.keyframes.poses, truth)[0] < 0.00015
    assert np.allclose(reconstruction.priors[0].sigmas, SIGMAS, rtol=0.3)
    assert np.median([abs(capsule.stomach.clearance_m(point)) for point in reconstruction.map.points_m[::100]]) < 0.0007


def test_a_rigid_wall_is_not_taken_to_move(built):
    assert not wall_moves(sampled(*built[:2]))


def test_a_saved_reconstruction_goes_on_with_new_keyframes_and_keeps_its_ids(
    capsule, built, disturbed, apart, tmp_path
):
    before, pyramids, _ = built
    more, more_pyramids = film(capsule, [capsule.path.pose(9 + i / 10) for i in range(30)])
    noisy = disturbed(more.poses, np.random.default_rng(1).normal(0, SIGMAS.repeat(3), (30, 6)))
    motion = noisy.select(slice(-1)).inverse() @ noisy.select(slice(1, None))
    priors = (
        PosePriors.isotropic(np.arange(30), noisy, SIGMAS, np.arange(6) < 5),
        PosePriors.isotropic(np.arange(1, 30), motion, 10 * SIGMAS, origins=np.arange(29)),
    )
    extended, pyramids = before.extended(replace(more, poses=noisy), priors), np.concatenate([pyramids, more_pyramids])
    write_reconstruction(tmp_path / "saved", extended)
    after, unsaved = (refine(each, pyramids, 4) for each in (read_reconstruction(tmp_path / "saved"), extended))
    assert after.map.points_m == pytest.approx(unsaved.map.points_m, abs=1e-7)
    assert apart(after.keyframes.poses.select(slice(100, None)), more.poses)[0] < 0.0002

    old = after.map.ids < before.map.next_id
    assert old.sum() > 0.9 * len(before.map)
    assert (~old).sum() > 100
    moved_m = after.map.points_m[old] - before.map.points_m[before.map.rows_of(after.map.ids[old])]
    assert np.quantile(np.linalg.norm(moved_m, axis=1), 0.95) < 0.001


def test_keyframes_that_are_taken_out_leave_no_trace_in_the_patches(built):
    whole, pyramids, _ = built
    dropped, seen = np.arange(100) >= 60, whole.observations
    rest = without_keyframes(whole, pyramids, dropped)
    assert np.array_equal(rest.pinned, ~dropped)
    assert np.isin(rest.map.ids, whole.map.ids[seen.landmarks[seen.keyframes < 60]]).all()
    assert 0.3 * len(whole.map) < len(rest.map) < 0.9 * len(whole.map)
    spoiled = replace(whole, observations=seen.shifted(np.outer(dropped[seen.keyframes], [3.0, 0.0])))
    again = without_keyframes(spoiled, pyramids * ~dropped[:, None, None], dropped)
    np.testing.assert_equal(again.map.patches, rest.map.patches)


def test_a_damaged_reconstruction_is_refused(built, tmp_path):
    reconstruction, path = built[0], tmp_path / "saved"
    write_reconstruction(path, replace(reconstruction, map=reconstruction.map.select(slice(50))))
    with pytest.raises(InputError, match="landmark that it lacks"):
        read_reconstruction(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="saved is damaged"):
        read_reconstruction(path)


def test_turning_on_the_spot_is_too_little_parallax(capsule):
    poses = [capsule.path.pose(0.0) @ Pose.from_rotvec([0, 0, 0], [0.01 * i, 0.02 * i, 0]) for i in range(40)]
    with pytest.raises(MappingError, match="parallax"):
        start(working_view(capsule.camera), *film(capsule, poses))


@pytest.mark.parametrize("side", [1, -1])
def test_a_right_camera_gives_the_scale_unless_it_is_the_left(capsule, built, side):
    reconstruction, _, truth = built
    mount, rows = Pose.from_rotvec([0.004, 0, 0], [0, 0, 0]), range(0, 100, 20)
    eyes = [truth.pose(row) @ Pose(mount.rotation, side * mount.position_m) for row in rows]
    pyramids = dict(zip(rows, film(capsule, eyes)[1], strict=True))
    unscaled = Similarity(Pose.identity(), 25.0).reconstruction(reconstruction)
    unscaled = replace(unscaled, cameras=(*unscaled.cameras, RigCamera(unscaled.view, mount)))
    if side > 0:
        assert in_metres(unscaled, pyramids).scale == pytest.approx(1 / 25, rel=0.02)
    else:
        with pytest.raises(MappingError, match="swapped"):
            in_metres(unscaled, pyramids)


def test_old_landmarks_follow_a_wall_to_its_new_shape_where_that_is_seen(built):
    fresh, pyramids, _ = built
    true_m, count = fresh.map.points_m, len(fresh.map)
    inheritance = Inheritance(fresh.map.next_id + 100, 0.1, 0.5)
    assert not has_new_shape(replace(fresh, priors=(), inheritance=inheritance))
    # The old map is bent by a millimetre, and also has wall that the keyframes do not show.
    bent = fresh.map.updated(points_m=true_m + 0.001 * np.sin(true_m[:, [1, 2, 0]] / 0.015))
    old = bent.extended(bent.patches.select(slice(100))._replace(points_m=true_m[:100] + np.float32(0.3)))
    seen = replace(fresh, priors=(), map=old, inheritance=inheritance)
    assert has_new_shape(seen)
    moved = followed(seen, fresh, pyramids)
    assert len(moved) > 0.7 * count
    assert np.median(np.linalg.norm(moved.points_m - true_m[fresh.map.rows_of(moved.ids)], axis=1)) < 0.0002
    both = joined(moved, fresh)
    assert np.array_equal(both.map.ids[: len(moved)], moved.ids)
    assert np.array_equal(both.points_in(7), fresh.points_in(7))
