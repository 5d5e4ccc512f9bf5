"""Maps that grow while the capsule is localized, on simulated video."""

import copy
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from exploring import with_priors
from planting import film, reshaped

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import MapEvent, Reason, Tolerances, error_bounds
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import NEAR, score
from capsule_pose_ros.formats.model import read_model, write_model
from capsule_pose_ros.localization import explorer
from capsule_pose_ros.localization.anchor import Anchor, Tie
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.mapping import atlas, growth
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.tracking.recognition import Recognizer


class Recorded:
    """A localizer that keeps what it has said."""

    def __init__(self, *arguments, **options):
        self.localizer, self.estimates = Localizer(*arguments, **options), []
        self.tolerances = self.localizer.tolerances

    def localize(self, frame):
        self.estimates.append(self.localizer.localize(frame))
        # A mapper in the background finishes between two frames, however slow the machine is.
        if executor := self.localizer._world._executor:
            executor.submit(int).result()
        return self.estimates[-1]

    @property
    def events(self):
        return [estimate.event for estimate in self.estimates if estimate.event]


def frames_of(clip, count=None):
    return list(map(Frame, clip.truth.stamps_ns.tolist(), clip.images[:count]))


def worst_mm(scored):
    assert not (scored.posed & ~scored.within(NEAR)).any()
    return 1e3 * scored.errors[scored.posed, 0].max()


@pytest.fixture(scope="module")
def tour():
    """Long enough to leave the first view behind."""
    return film(SimulatedCapsule(seed=7), 75, 10)


@pytest.fixture(scope="module")
def explored(tour):
    recorded = Recorded(None, tour.camera)
    return recorded, predict(recorded, frames_of(tour, 45))


def test_one_camera_builds_an_unscaled_map(explored, tour):
    recorded, prediction = explored
    first = prediction.posed.argmax()
    assert first <= 12 and prediction.posed[first:].mean() > 0.85
    assert {estimate.reason for estimate in recorded.estimates[:first]} == {Reason.STARTING}
    assert prediction.world_frame_id == "unscaled_map" and recorded.events == [MapEvent.STARTED]
    assert score(prediction, tour.truth).errors[prediction.posed, 0].max() < 0.0015
    # So short a path leaves the fit's rotation loose, so the turn is judged on its own.
    found, true = (each.rotations for each in (prediction.poses, tour.truth.bridged(prediction.poses.stamps_ns)))
    assert ((found[0].inv() * found).inv() * true[0].inv() * true).magnitude().max() < np.radians(4)


def test_mapping_in_line_is_repeatable_also_after_a_reset(explored, tour):
    localizer = Localizer(None, tour.camera)
    predict(localizer, frames_of(tour)[30:42])
    localizer.reset()
    assert localizer.current_map() is None
    again = predict(localizer, frames_of(tour, 16)).poses
    np.testing.assert_array_equal(again.positions_m, explored[1].poses.positions_m[: len(again)])


def test_a_saved_map_is_an_ordinary_model(explored, tour, tmp_path):
    with pytest.raises(InputError, match="no map to save"):
        Localizer(None, tour.camera).to_model()
    write_model(tmp_path / "grown", explored[0].localizer.to_model())
    model = read_model(tmp_path / "grown")
    assert len(model.arrays.ids) == len(explored[0].localizer.current_map().patches.points_m)
    estimate = Localizer(model, tour.camera).localize(frames_of(tour)[25])
    assert estimate.world_frame_id == "unscaled_map"
    before_m = explored[0].estimates[25].fix.world_T_camera.position_m
    np.testing.assert_allclose(estimate.fix.world_T_camera.position_m, before_m, atol=0.003)


@pytest.mark.parametrize("background", [False, True])
def test_a_new_piece_gets_its_own_frame_and_merges_without_a_velocity(tour, background):
    rows = [*range(22), *range(74, 5, -2)]
    recorded = Recorded(None, tour.camera, background=background)
    for number, row in enumerate(rows):
        recorded.localize(Frame(number * 10**8, tour.images[row]))
    assert recorded.events[:3] == [MapEvent.STARTED, MapEvent.STARTED, MapEvent.MERGED]
    assert {each.world_frame_id for each in recorded.estimates if each.fix} == {"unscaled_map", "unscaled_map_1"}
    merge = [each.event for each in recorded.estimates].index(MapEvent.MERGED)
    around = recorded.estimates[merge - 2 : merge + 2]
    steps_m = np.linalg.norm(
        np.diff([(each.world_T_odom.inverse() @ each.fix.world_T_camera).position_m for each in around], axis=0), axis=1
    )
    speeds = [np.linalg.norm(each.twist[:3]) for each in around]
    assert max(steps_m) < 3 * min(steps_m) and max(speeds) < 3 * min(speeds)

    # The two pieces now lie in one frame. A mapper in the background needs a frame to find each place.
    for number, row in enumerate((20, 21, 22, 60, 61, 62)):
        if number % 3 == 0:
            recorded.localizer.forget_track()
        recorded.localize(Frame(10**10 + number * 10**8, tour.images[row]))
    recorded.localizer.close()
    one, other = (recorded.estimates[number].fix.world_T_camera for number in (-4, -1))
    true = tour.truth.pose(22).inverse() @ tour.truth.pose(62)
    assert np.linalg.norm((true.inverse() @ one.inverse() @ other).rotvec_rad) < np.radians(3)


def test_stereo_is_metric_from_the_first_frame_and_either_eye_carries_on():
    capsule = SimulatedCapsule(seed=7, baseline_m=0.004)
    frames = list(capsule.frames(stamps_ns := capsule.stamps_ns(30, 10)))
    frames[10:18] = [replace(frame, right_bgr=None) for frame in frames[10:18]]
    frames[20:28] = [replace(frame, image_bgr=0 * frame.image_bgr) for frame in frames[20:28]]
    prediction = predict(Localizer(None, capsule.camera, right=capsule.right), frames)
    scored = score(prediction, capsule.path.trajectory(stamps_ns))
    assert prediction.world_frame_id == "capsule_map" and prediction.posed[0] and prediction.posed.mean() > 0.9
    assert worst_mm(scored) < 0.6
    assert scored.summary()["alignment"]["best_scale"] == pytest.approx(1, abs=0.02)


def only_in_view(model, world_T_camera):
    landmarks = Map.from_arrays(model.arrays)
    seen = world_T_camera.inverse().apply(landmarks.points_m)
    part = landmarks.select(seen[:, 2] > np.abs(seen[:, :2]).max(axis=1)).to_arrays()
    return replace(model, arrays=replace(model.arrays, **vars(part), colours_rgb=np.zeros((0, 3), np.uint8)))


@pytest.mark.parametrize("background", [False, True])
def test_the_model_takes_over_from_a_new_piece_even_if_the_mapper_cannot_find_it(model, tour, background, monkeypatch):
    monkeypatch.setattr(atlas.IncrementalMapper, "relocalize", lambda *_: None)
    recorded = Recorded(only_in_view(model, tour.truth.pose(74)), tour.camera, explore=True, background=background)
    prediction = predict(recorded, frames_of(tour)[25:], model.card.world_frame_id)
    recorded.localizer.close()
    assert recorded.events == [MapEvent.STARTED, MapEvent.RESUMED]
    back = [each.event for each in recorded.estimates].index(MapEvent.RESUMED)
    assert prediction.posed[back:].mean() > 0.9 and worst_mm(score(prediction, tour.truth)) < 2
    before, after = (
        each.world_T_odom.inverse() @ each.fix.world_T_camera for each in recorded.estimates[back - 1 :][:2]
    )
    assert np.linalg.norm(after.position_m - before.position_m) < 0.003


def test_a_model_grows_beyond_its_wall_in_its_own_frame(model, tour):
    small = only_in_view(model, tour.truth.pose(0))
    before_m, frames = small.arrays.points_m.copy(), frames_of(tour)
    assert not predict(Localizer(small, tour.camera), frames[-10:]).posed.any()
    localizer = Localizer(small, tour.camera, explore=True)
    prediction = predict(localizer, frames)
    assert prediction.world_frame_id == model.card.world_frame_id and prediction.posed.mean() > 0.95
    assert worst_mm(score(prediction, tour.truth)) < 2
    bounds = error_bounds(prediction.covariances)[:, 0]
    assert np.median(bounds[-10:]) > 1.4 * np.median(bounds[:10])
    grown_m = localizer.to_model().arrays.points_m
    assert len(grown_m) > len(before_m) + 200
    np.testing.assert_array_equal([grown_m[: len(before_m)], small.arrays.points_m], [before_m] * 2)


@pytest.mark.parametrize("fault", ["freeze", "lens", "wall"])
def test_exploring_lets_no_fault_through(model, clip, fault):
    spoiled = {"freeze": clip.looped(15).noisy(2.0, 15), "lens": clip.miscalibrated(focal=1.33), "wall": clip}[fault]
    model = reshaped(model, 0.003, 0.12, 1) if fault == "wall" else model
    localizer = Localizer(model, spoiled.camera, explore=True)
    scored = score(predict(localizer, frames_of(spoiled, 35), model.card.world_frame_id), clip.truth)
    assert not scored.posed[20:].any() and not (scored.posed & ~scored.within(NEAR)).any()


def test_a_noisy_prior_without_roll_gives_the_labs_frame(tour):
    recorded = Recorded(None, tour.camera)
    prediction = predict(recorded, with_priors(recorded.localizer, frames_of(tour, 50), tour.truth, 0.0005))
    assert prediction.world_frame_id == "phantom" and prediction.posed[-3:].all()
    assert MapEvent.ANCHORED in recorded.events
    assert worst_mm(score(prediction, tour.truth)) < 2.5
    assert not any(estimate.prior_contradicts for estimate in recorded.estimates)


def test_a_refit_of_the_priors_frame_that_moves_the_pose_is_announced(explored, monkeypatch):
    world = copy.copy(explored[0].localizer._world)
    world._piece, world._job, announced = copy.copy(world._piece), None, []
    world._piece.anchor = Anchor("phantom")
    monkeypatch.setattr(Anchor, "take", lambda _: None)
    for x_m in (0.0, 0.0001, 0.002):
        tie = Tie("phantom", Similarity(Pose(np.eye(3), np.array([x_m, 0.0, 0.0])), 1.0), np.zeros((6, 6)))
        monkeypatch.setattr(explorer, "fit_tie", lambda *_, tie=tie: (tie, np.zeros(0)))
        world._fit_tie(0)
        world.catch_up()
        announced.append(world.take_event())
    assert announced == [MapEvent.ANCHORED, None, MapEvent.ANCHORED]


def test_a_prior_guides_the_search_but_is_never_the_pose(model, clip, monkeypatch):
    monkeypatch.setattr(Recognizer, "recognize", lambda *_: [])
    localizer, frame_id, covariance = Localizer(model, clip.camera), model.card.world_frame_id, np.eye(6) * 0.002**2
    frames, off = frames_of(clip, 20), Pose(np.eye(3), np.array([0.002, 0.0, 0.0]))
    assert not localizer.localize(frames[0]).fix
    localizer.add_prior(frames[1].stamp_ns, off @ clip.truth.pose(1), covariance, frame_id)
    assert not localizer.localize(replace(frames[1], image_bgr=clip.images[1][::-1].copy())).fix
    position_m = localizer.localize(frames[2]).fix.world_T_camera.position_m
    np.testing.assert_allclose(position_m, clip.truth.positions_m[2], atol=0.0005)

    for row in range(3, 20):
        localizer.add_prior(
            frames[row].stamp_ns, Pose(np.eye(3), 10 * off.position_m) @ clip.truth.pose(row), covariance, frame_id
        )
        estimate = localizer.localize(frames[row])
    assert estimate.prior_contradicts
    np.testing.assert_allclose(estimate.fix.world_T_camera.position_m, clip.truth.positions_m[19], atol=0.0005)
    for bad in (np.zeros((6, 6)), np.full((6, 6), np.nan), np.eye(3)):
        with pytest.raises(InputError, match="covariance"):
            localizer.add_prior(0, off, bad)


def test_a_stalled_mapper_holds_up_no_frame_and_sheds_keyframes(tour, monkeypatch):
    localizer, frames = Localizer(None, tour.camera, background=True), iter(frames_of(tour))
    for _ in range(14):
        localizer.localize(next(frames))
        localizer._world._executor.submit(int).result()
    released, offered = threading.Event(), []
    monkeypatch.setattr(atlas.Atlas, "extend", lambda *job: offered.append(job) or (released.wait(60) and None))
    estimates = [localizer.localize(next(frames)) for _ in range(8)]
    released.set()
    localizer.close()
    assert sum(bool(estimate.fix) for estimate in estimates) >= 6 and len(offered) == 1


def test_a_first_piece_that_is_lost_as_it_starts_leaves_no_map(tour, monkeypatch):
    extend, failed = atlas.Starter.extend, []

    def then_blank(starter, shot):
        if not (begun := extend(starter, shot)):
            return None
        failed.append(begun)
        return begun[0], [*begun[1], shot._replace(pyramid=np.zeros_like(shot.pyramid))]

    monkeypatch.setattr(atlas.Starter, "extend", then_blank)
    localizer, frames = Localizer(None, tour.camera), iter(frames_of(tour))
    while not failed:
        assert localizer.localize(next(frames)).reason is Reason.STARTING
    assert localizer.current_map() is None
    monkeypatch.undo()
    assert next(each for each in map(localizer.localize, frames) if each.fix).world_frame_id == "unscaled_map"


def test_going_over_the_same_wall_takes_no_more_memory(tour, monkeypatch):
    limits = replace(atlas.LIMITS, every=8, keyframes=20)
    monkeypatch.setattr(atlas, "LIMITS", limits)
    monkeypatch.setattr(growth, "LIMITS", limits)
    localizer, sizes = Localizer(None, tour.camera), []
    for number, row in enumerate([*range(14), *[*range(14, 34, 2), *range(33, 13, -2)] * 4]):
        estimate = localizer.localize(Frame(number * 2 * 10**8, tour.images[row]))
        sizes += [len(mapper.map) for mapper in localizer._world._atlas._pieces.values()]
    assert estimate.fix and estimate.world_frame_id == "unscaled_map"
    assert max(sizes) <= limits.keyframes + limits.every


def test_tolerances_can_be_set_and_images_may_be_grey(model, clip):
    localizer, frames = Localizer(model, clip.camera), frames_of(clip, 3)
    assert localizer.localize(replace(frames[0], image_bgr=cv2.cvtColor(clip.images[0], cv2.COLOR_BGR2GRAY))).fix
    localizer.tolerances = tight = Tolerances(1e-6, 1.0)
    with pytest.raises(InputError, match="positive"):
        localizer.tolerances = Tolerances(np.nan, 1.0)
    assert localizer.tolerances == tight and localizer.localize(frames[1]).reason is Reason.UNCERTAIN


@pytest.mark.parametrize(
    ("frame", "named"),
    [
        (np.zeros((250, 250, 3), np.uint8), "ndarray"),
        (Frame(0, None), "NoneType"),
        (Frame(0.5, np.zeros((250, 250, 3), np.uint8)), "float"),
        (Frame(0, np.zeros((250, 250, 3), np.float32)), "float32"),
        (Frame(0, np.zeros((250, 250, 4), np.uint8)), "250, 250, 4"),
    ],
)
def test_a_wrong_type_or_shape_is_named(model, clip, frame, named):
    with pytest.raises(InputError, match=named):
        Localizer(model, clip.camera).localize(frame)
