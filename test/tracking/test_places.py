from dataclasses import replace

import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.formats.model import read_model, write_model
from capsule_pose_ros.formats.model_parts import RINGS, SPOKES
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.mapping.map_model import map_model
from capsule_pose_ros.mapping.seeding import cut_patches
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.renderer import Renderer
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.tracking.place_entries import thinned
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.tracking.recognition import ATTEMPTS, Recognizer
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays

VIEW = CameraModel(240, 240, 130.0, 130.0, 119.5, 119.5)


class Scene:
    """Two distant keyframes of a stomach that no network has seen, each with its own landmarks and index."""

    def __init__(self):
        capsule = SimulatedCapsule(seed=5, anatomy=Anatomy.varied(77))
        self.renderer, self.poses = Renderer(capsule.stomach, VIEW), [capsule.path.pose(at) for at in (3.0, 21.0)]
        self.map, self.indexes, self.rows = Map.empty(), [], []
        wall, rays = TrueWall(capsule.stomach), pixel_rays(VIEW, pixel_grid(240, 240))
        for pose in self.poses:
            wall_m = (rays * wall.depth_m(VIEW, pose)[..., None])[6::12, 6::12].reshape(-1, 3)
            patches = cut_patches(VIEW, self.pyramid(pose), pose, matches_at(np.zeros((0, 2)), 1.0), wall_m)
            own = Map.empty().extended(patches._replace(qualities=patches.qualities + 0.5))
            self.indexes.append(Places.empty().with_frame(VIEW, self.pyramid(pose), pose, own, own.ids))
            self.rows.append(len(self.map) + own.ids)
            self.map = self.map.extended(own.patches)
        self.places = self.indexes[0].joined(self.indexes[1], len(self.rows[0]))

    def pyramid(self, pose, seed=0):
        return build_pyramid(self.renderer.render(pose, seed=seed))

    def beside(self, keyframe, roll_rad=1.0):
        """A new pose, and its pyramid."""
        pose = self.poses[keyframe] @ Pose.from_rotvec([0.002, -0.002, 0.002], [0.1, 0.1, 0])
        pose = pose @ Pose.from_rotvec(np.zeros(3), [0, 0, roll_rad])
        return pose, self.pyramid(pose, seed=1)


@pytest.fixture(scope="module")
def scene():
    return Scene()


def is_near(camera_T_world, truth, scale=1.0):
    miss = camera_T_world @ truth
    return np.linalg.norm(miss.position_m) < 0.002 * scale and np.linalg.norm(miss.rotvec_rad) < np.radians(4)


@pytest.mark.parametrize("keyframe", [0, 1])
@pytest.mark.parametrize("roll_rad", [0.0, 1.1, 2.5, -1.9])
def test_a_place_is_recognized_at_any_roll(scene, keyframe, roll_rad):
    truth, pyramid = scene.beside(keyframe, roll_rad)
    place = scene.places.recognize(VIEW, pyramid, scene.map, 1)[0]
    assert is_near(place.camera_T_world, truth)
    assert np.isin(place.rows, scene.rows[keyframe]).all()


def test_entries_follow_a_map_that_is_moved_turned_and_scaled(scene):
    new_T_old, patches, (truth, pyramid) = Pose.from_rotvec([1, 2, 3], [2, 0, 1]), scene.map.patches, scene.beside(0)
    turn = new_T_old.rotation.T
    moved = scene.map.updated(
        points_m=new_T_old.apply(7 * patches.points_m), axes_m=7 * patches.axes_m @ turn, sights=patches.sights @ turn
    )
    place = scene.places.recognize(VIEW, pyramid, moved, 1)[0]
    assert is_near(place.camera_T_world, new_T_old @ Pose(truth.rotation, 7 * truth.position_m), scale=7)


def test_landmarks_that_are_gone_or_unwanted_give_no_pose(scene):
    (_, pyramid), (truth, other) = scene.beside(0), scene.beside(1)
    kept = np.isin(scene.map.ids, scene.rows[1])
    assert not scene.places.recognize(VIEW, pyramid, scene.map, 1, kept)
    assert not scene.places.recognize(VIEW, pyramid, scene.map.select(kept), 1)
    assert is_near(scene.places.recognize(VIEW, other, scene.map.select(kept), 1)[0].camera_T_world, truth)


def test_a_blank_frame_gives_no_pose(scene):
    blank = build_pyramid(np.full((240, 240, 3), 90, np.uint8))
    assert not any(scene.places.recognize(VIEW, blank, scene.map, attempt) for attempt in ATTEMPTS)


def test_a_repeated_view_adds_counts_and_no_entries(scene):
    pose, known = scene.poses[0], scene.places
    again = known.with_frame(VIEW, scene.pyramid(pose), pose, scene.map, scene.rows[0])
    assert len(again) <= len(known) + 3
    assert again.entries.counts.sum() == known.entries.counts.sum() + scene.indexes[0].entries.counts.sum()


def test_thinning_spares_the_wall_that_was_seen_once(scene):
    crowded = scene.places
    for _ in range(5):
        crowded = crowded.joined(scene.indexes[0], 0)
    kept = thinned(crowded.entries, scene.map, len(scene.places))
    assert len(kept.words) == len(scene.places)
    assert np.isin(kept.landmark_ids, scene.rows[1]).sum() > 0.55 * len(scene.indexes[1])


def test_a_map_becomes_a_model_that_reads_back(scene, tmp_path):
    camera, (truth, pyramid) = replace(VIEW, readout_s=0.02), scene.beside(1)
    model = map_model(scene.map, scene.places, camera, "capsule_map", 0.03, (0.0003, 0.01))
    refined = {camera: replace(camera, fx=131.0, readout_s=0.025)}
    write_model(tmp_path / "model", replace(model, card=replace(model.card, refined_cameras=refined)))
    again = read_model(tmp_path / "model")
    lens = again.card.lens_for(camera)
    assert (again.card.camera.readout_s, lens.fx, lens.readout_s) == (0.02, 131.0, 0.025)
    assert again.settings.variance_scale * again.settings.label_sigma_m**2 == pytest.approx(0.0003**2)
    assert is_near(Recognizer(again, VIEW).recognize(pyramid, 1)[0].camera_T_world, truth)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda places: {"words": places.words[::-1]}, "sorted"),
        (lambda places: {"words": places.words + 2000}, "words"),
        (lambda places: {"landmark_ids": places.landmark_ids + 10**6}, "lacks"),
        (lambda places: {"frames": 0 * places.frames}, "no size"),
        (lambda places: {"counts": places.counts[1:]}, "shape"),
    ],
)
def test_an_index_that_makes_no_sense_is_refused(scene, tmp_path, change, cause):
    model = map_model(scene.map, scene.places, VIEW, "capsule_map", 0.03)
    write_model(tmp_path / "model", replace(model, places=replace(model.places, **change(model.places))))
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / "model")


def test_a_model_that_grew_from_version_1_keeps_its_network(tmp_path, request):
    old = read_model(request.config.rootpath / "test/data/v1/model")
    grown = map_model(Map.from_arrays(old.arrays), Places.of(old), old.card.camera, "sim_phantom", 0.03, base=old)
    write_model(tmp_path / "model", grown)
    assert read_model(tmp_path / "model").regions_onnx == old.network_onnx


def test_the_network_learns_to_describe_rings_at_any_turn():
    pytest.importorskip("torch")
    from capsule_pose_ros.training.feature_examples import Pairs
    from capsule_pose_ros.training.feature_training import Recipe, exported, train_features
    from capsule_pose_ros.vision.features import Blobs, describe

    random = np.random.default_rng(0)
    rings, steps = random.normal(0, 30, (2000, RINGS, SPOKES)), np.arange(2000) % SPOKES
    turned = np.stack([np.roll(each, step, axis=1) for each, step in zip(rings, steps, strict=True)])
    both = (np.stack([rings, turned], axis=1) + random.normal(0, 3, (2000, 2, RINGS, SPOKES))).clip(-127, 127)
    pairs = Pairs(both.astype(np.int8), (2 * np.pi * steps / SPOKES).astype(np.float32))
    network_onnx = exported(train_features(pairs, Recipe(steps=40, batch=128, word_samples=1100)))
    a, b = (describe(network_onnx, Blobs(None, None, both[:200, i].astype(np.float32))) for i in (0, 1))
    assert np.mean((unit(a.descriptors) @ unit(b.descriptors).T).argmax(axis=1) == np.arange(200)) > 0.5
    turns = np.angle((b.directions @ (1, 1j)) / (a.directions @ (1, 1j)) / np.exp(1j * pairs.turns_rad[:200]))
    assert np.median(np.abs(turns)) < 0.15
