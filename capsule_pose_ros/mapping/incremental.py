"""A map that grows frame by frame: track, take a keyframe, find old patches again, adjust, and cut new patches.

Tracking uses only the landmarks near the newest keyframes, which agree with each other however far the map has drifted.
Older ones are aligned on their own, so that drift shows as a loop to close.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.mapping import growth, observing
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.drift import drift_step
from capsule_pose_ros.mapping.growing_map import NO_MATCHES, GrowingMap, Shot
from capsule_pose_ros.mapping.growth_settings import DRIFT, GROWTH, SWAY
from capsule_pose_ros.mapping.rigid_alignment import Located, RigidAligner
from capsule_pose_ros.mapping.stereo import StereoMatcher
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.tracking.recognition import Recognizer
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.resection import OUTLIERS
from capsule_pose_ros.vision.view import pixel_rays


def is_new_view(camera_T_keyframe: Pose, depth_m: float, kept_share: float) -> bool:
    """Whether a frame is due as a keyframe. It keeps that share of the patches that were tracked after the last."""
    moved = np.linalg.norm(camera_T_keyframe.position_m) > GROWTH.step_share * depth_m
    turned = np.trace(camera_T_keyframe.rotation) < 1 + 2 * np.cos(GROWTH.step_rad)
    return bool(moved or turned or kept_share < GROWTH.kept_share)


class IncrementalMapper:
    """Grows that map. An empty one needs a `start`; in one with landmarks, `relocalize` and `resume` begin."""

    def __init__(self, grown: GrowingMap, places: Places | None = None) -> None:
        self.map, self.places = grown, places or Places.empty()
        self.loops, self._adjusted_at, self._tracked, self._added = 0, GROWTH.first_adjusted, 0, 0
        self._failed_loops: list[tuple[int, Located]] = []
        self._local = grown.aligner()
        self._model = grown.aligner() if grown.first_free_id else None
        self._stereo = StereoMatcher(grown.view, RightCamera(grown.view, grown.cameras[-1].first_T_camera))
        self._old_recognizer: Recognizer | None = None

    @staticmethod
    def in_model(model: MapModel, view: CameraModel, left_T_right: Pose | None = None) -> IncrementalMapper:
        """Grows on from a model, whose landmarks stay as they are."""
        mapper = IncrementalMapper(GrowingMap(view, left_T_right, Map.from_arrays(model.arrays)), Places.of(model))
        mapper._old_recognizer = Recognizer(model, view) if model.regions_onnx else None
        return mapper

    @property
    def open_loops(self) -> int:
        """How often a keyframe showed known wall that the map still has elsewhere."""
        return sum(self._miss_px(keyframe, found) > GROWTH.open_loop_px for keyframe, found in self._failed_loops)

    @property
    def local_rows(self) -> np.ndarray:
        """The landmarks to track."""
        return self._local.rows

    def start(self, shot: Shot, wall_m: np.ndarray) -> None:
        """From one frame and points of the wall in its camera, whose frame and scale the map takes."""
        self.map.append(shot.stamp_ns, shot.pyramid, Pose.identity())
        sigmas = DRIFT.start_sigma * np.repeat([np.median(np.linalg.norm(wall_m, axis=1)), 1.0], 3)
        self.map.seed_drift = drift_step(np.zeros(3), np.diag(sigmas**2), DRIFT.start_sigma)
        growth.seed(self.map, wall_m, NO_MATCHES)
        if (right := self._right(shot)) is not None:
            observing.observe_right(self.map, right)
            growth.adjust_newest(self.map)
        self._focus()

    def track(self, pyramid: np.ndarray, guesses: list[Pose], needs_scale: bool = True) -> Located | None:
        """From the first camera_T_world that the frame bears out."""
        # Extrapolating poses from poses would double their rounding errors with each frame.
        guesses = [guess.orthonormal() for guess in guesses]
        tries = (self._local.from_afar(pyramid, guess) for guess in guesses)
        found = self._local.from_nearby(pyramid, guesses[0]) or next(filter(None, tries), None)
        return found if found and (not needs_scale or self._carries_scale(found)) else None

    def relocalize(self, pyramid: np.ndarray, guesses: list[Pose], attempt: int = 0) -> Located | None:
        """Anywhere in the map. The guesses of camera_T_world are tried first. Later attempts look harder."""
        starts = self._old_recognizer.recognize(pyramid, attempt) if self._old_recognizer else []
        for guess in guesses + [start.camera_T_world for start in starts]:
            if (found := self.map.aligner().from_afar(pyramid, guess)) and found.is_sure:
                return found if self._carries_scale(found) else None
        places = self._recognize(pyramid, np.ones(len(self.map.landmarks), bool), attempt)
        return next((found for _, found in places if self._carries_scale(found)), None)

    def wants_keyframe(self, found: Located) -> bool:
        self._tracked = self._tracked or len(found.rows)
        step = found.camera_T_world @ self.map.poses.pose(-1)
        return is_new_view(step, found.depth_m, len(found.rows) / self._tracked)

    def resume(self, rows: np.ndarray) -> None:
        """The next keyframe shows those landmarks, and begins a new track."""
        self.map.begin_track()
        self._local = self.map.aligner(np.flatnonzero(self.map.neighbourhood(rows)))

    def add_keyframe(self, shot: Shot, camera_T_world: Pose) -> bool:
        """False, with nothing added, if too little of the map is found there."""
        grown, pose = self.map, camera_T_world
        rows, tried = observing.search(grown, self._local, shot, pose)
        modelled = NO_MATCHES
        if self._model:
            held_rows, held_tried = observing.search(grown, self._model, shot, pose)
            # Where a model's wall does not match, it is dirty or has moved. Nothing new may take its place.
            modelled = observing.expected(grown, held_rows, pose)
            if np.count_nonzero(tried["found"]) < max(GROWTH.min_agreeing, np.count_nonzero(held_tried["found"]) / 3):
                self.resume(held_rows)
                rows, tried = held_rows, held_tried
        if np.count_nonzero(tried["found"]) < GROWTH.min_agreeing:
            return False
        grown.append(shot.stamp_ns, shot.pyramid, pose)
        observing.observe(grown, rows, tried)
        self._added += 1
        self._look_back(~grown.mask(self._local.rows))
        if (right := self._right(shot)) is not None:
            measured_m = self._stereo.measure(shot.pyramid, right).points_m
            self._seed(measured_m if len(measured_m) >= GROWTH.min_agreeing else growth.smooth(grown), modelled)
            observing.observe_right(grown, right)
        growth.adjust_newest(grown, shot.sway)
        if len(grown) > GROWTH.growth * self._adjusted_at and shot.sway < SWAY.rigid:
            self.adjust_all()
        anchors_m = growth.smooth(grown)
        if right is None:
            self._seed(anchors_m, modelled)
        if self._added % GROWTH.place_every == 0:
            self._index(max(len(grown) - GROWTH.place_every, 0))
        self._focus()
        return True

    def adjust_all(self) -> None:
        growth.adjust_all(self.map)
        self._adjusted_at = len(self.map)

    def thin(self) -> None:
        """Bounds the memory. The rows of keyframes and landmarks change."""
        growth.thin(self.map)
        self._failed_loops.clear()
        self._adjusted_at = max(min(self._adjusted_at, len(self.map)), GROWTH.first_adjusted)
        self._focus()

    def absorb(self, other: IncrementalMapper, similarity: Similarity, drift: np.ndarray) -> None:
        """Takes in another map, which that similarity brings into this one's frame. Its keyframes become the newest."""
        other.map.move(similarity)
        self.places = self.places.joined(other.places, self.map.landmarks.next_id)
        self.map.join(other.map, drift)
        self._failed_loops.clear()

    def weld(self, shot: Shot, camera_T_world: Pose, rows: np.ndarray, absorbed_rows: np.ndarray) -> None:
        """After `absorb`: a keyframe that shows those landmarks of the two maps ties them together."""
        grown = self.map
        grown.begin_track()
        grown.append(shot.stamp_ns, shot.pyramid, camera_T_world)
        for each in (rows, absorbed_rows):
            near = grown.aligner(np.flatnonzero(grown.neighbourhood(each)))
            observing.observe(grown, *near.search(shot.pyramid, camera_T_world, GROWTH.cells_px, GROWTH.radius))
        growth.adjust_all(self.map, GROWTH.loop_px)
        self._adjusted_at = len(self.map)
        self._focus()

    def _right(self, shot: Shot) -> np.ndarray | None:
        """A map without scale has no use for it."""
        return shot.right if len(self.map.cameras) > 1 else None

    def _focus(self) -> None:
        grown = self.map
        self._local = grown.aligner(np.flatnonzero(grown.neighbourhood(grown.window()[1]) & grown.is_tried))
        self._tracked = 0

    def _seed(self, anchors_m: np.ndarray, modelled: np.ndarray) -> None:
        covering = self.map.seen.of_keyframe(len(self.map) - 1).matches
        growth.seed(self.map, anchors_m, np.concatenate([covering, modelled]))

    def _index(self, keyframe: int) -> None:
        """For recognition. The depths in a keyframe settle during the next few."""
        grown = self.map
        rows, pose = grown.seen.of_keyframe(keyframe).landmarks, grown.poses.pose(keyframe)
        rows = rows[grown.confirmed[rows]]
        if np.count_nonzero(~grown.held[rows]) >= GROWTH.min_agreeing:
            self.places = self.places.with_frame(grown.view, grown.pyramids[keyframe], pose, grown.landmarks, rows)

    def _carries_scale(self, found: Located) -> bool:
        """A camera that turns on the spot soon sees only guessed depths. Nothing would tie what follows to the map."""
        return int(self.map.records["solid"][found.rows].sum()) >= GROWTH.min_solid

    def _recognize(
        self, pyramid: np.ndarray, wanted: np.ndarray, attempt: int = 0
    ) -> Iterator[tuple[RigidAligner, Located]]:
        """The places that the frame bears out, among the landmarks in that mask."""
        grown = self.map
        for pose, rows in self.places.recognize(grown.view, pyramid, grown.landmarks, attempt, wanted):
            aligner = grown.aligner(np.flatnonzero((grown.neighbourhood(rows, 1) | grown.held) & wanted))
            if (found := aligner.from_afar(pyramid, pose)) and found.is_sure:
                yield aligner, found

    def _look_back(self, is_old: np.ndarray) -> None:
        """For old landmarks in the newest keyframe: where its pose puts them, or wherever they are recognized."""
        grown = self.map
        is_old = is_old & grown.confirmed
        if np.count_nonzero(is_old) < GROWTH.min_agreeing:
            return
        old, pyramid, pose = grown.aligner(np.flatnonzero(is_old)), grown.pyramids[-1], grown.poses.pose(-1).inverse()
        if again := old.at(pyramid, pose) or old.from_afar(pyramid, pose):
            self._join(old, again)
        elif self._added % GROWTH.place_every == 0 and (place := next(self._recognize(pyramid, is_old), None)):
            self._join(*place)

    def _join(self, aligner: RigidAligner, found: Located) -> None:
        """The newest keyframe observes old landmarks too. If they put it elsewhere, the map must bend to fit both."""
        grown, newest = self.map, len(self.map) - 1
        before, miss_px = (grown.seen, grown.poses, grown.landmarks), self._miss_px(newest, found)
        if miss_px > GROWTH.loop_px and not found.is_sure:
            return
        observing.observe(
            grown, *aligner.search(grown.pyramids[-1], found.camera_T_world, GROWTH.cells_px, GROWTH.radius)
        )
        if miss_px <= GROWTH.loop_px:
            return
        fits = growth.adjust_all(grown, miss_px) < OUTLIERS.inlier_chi2
        own = fits[np.searchsorted(before[0].keyframes, newest) : len(before[0].keyframes)]
        if own.sum() >= GROWTH.loop_fitting_share * len(own) and self._miss_px(newest, found) < GROWTH.loop_px:
            self.loops, self._adjusted_at = self.loops + 1, len(grown)
        else:
            grown.seen, grown.poses, grown.landmarks = before
            self._failed_loops.append((newest, found))

    def _miss_px(self, keyframe: int, found: Located) -> float:
        grown = self.map
        rays = unit(grown.poses.pose(keyframe).inverse().apply(grown.patches.points_m[found.rows]))
        misses = rays - unit(pixel_rays(grown.view, pixels_of(found.matches)))
        return grown.view.fx * float(np.median(np.linalg.norm(misses, axis=1)))
