"""A map that grows frame by frame: track, take a keyframe, find old patches again, adjust, and cut new patches.

Tracking uses only the landmarks of the newest keyframes, which agree with each other however far the map has drifted.
Older ones are aligned on their own, so that drift shows as a loop to close.
"""

from collections.abc import Iterator

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.mapping.growing_map import NO_MATCHES, NO_ROWS, GrowingMap
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.places import Features, Places, find_features
from capsule_pose_ros.mapping.rigid_alignment import Located, RigidAligner
from capsule_pose_ros.mapping.settings import PLACES
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.resection import OUTLIERS
from capsule_pose_ros.vision.view import pixel_rays


class IncrementalMapper:
    """Starts from one frame and points of the wall in its camera, whose frame and scale the map takes."""

    def __init__(self, view: CameraModel, stamp_ns: int, pyramid: np.ndarray, wall_m: np.ndarray) -> None:
        self.map = grown = GrowingMap(view, pyramid.shape)
        self.loops, self._adjusted_at, self._tracked = 0, GROWTH.window, 0
        self._failed_loops: list[tuple[int, Located]] = []
        self._places = Places(view, lambda keyframe: (grown.poses.pose(keyframe), grown.points_in(keyframe)))
        grown.append(stamp_ns, pyramid, Pose.identity(), NO_ROWS, NO_MATCHES)
        grown.seed(wall_m)
        self._local = grown.aligner()

    @property
    def open_loops(self) -> int:
        """How often a keyframe showed known wall that the map still has elsewhere."""
        return sum(self._miss_px(keyframe, found) > GROWTH.open_loop_px for keyframe, found in self._failed_loops)

    def track(self, pyramid: np.ndarray, guesses: list[Pose]) -> Located | None:
        """From the first camera_T_world that the frame bears out."""
        # Extrapolating poses from poses would double their rounding errors with each frame.
        guesses = [Pose.from_quat(guess.position_m, guess.quat_xyzw) for guess in guesses]
        tries = (self._local.from_afar(pyramid, guess) for guess in guesses)
        found = self._local.from_nearby(pyramid, guesses[0]) or next(filter(None, tries), None)
        return found if found and self._carries_scale(found) else None

    def relocalize(self, pyramid: np.ndarray, guesses: list[Pose]) -> Located | None:
        """Anywhere in the map. The guesses of camera_T_world are tried first."""
        for guess in guesses:
            if (found := self.map.aligner().from_afar(pyramid, guess)) and found.is_sure:
                return found if self._carries_scale(found) else None
        places = self._recognize(pyramid, find_features(pyramid), NO_ROWS)
        return next((found for _, found in places if self._carries_scale(found)), None)

    def wants_keyframe(self, found: Located) -> bool:
        self._tracked = self._tracked or len(found.rows)
        step = found.camera_T_world @ self.map.poses.pose(-1)
        moved = np.linalg.norm(step.position_m) > GROWTH.step_share * found.depth_m
        turned = np.linalg.norm(step.rotvec_rad) > GROWTH.step_rad
        return bool(moved or turned or len(found.rows) < GROWTH.kept_share * self._tracked)

    def resume(self, stamp_ns: int, pyramid: np.ndarray, found: Located) -> None:
        """Begins a new track at a frame that `relocalize` found."""
        self.map.begin_track()
        self._local = self.map.aligner(found.rows)
        self.add_keyframe(stamp_ns, pyramid, found)

    def add_keyframe(self, stamp_ns: int, pyramid: np.ndarray, found: Located) -> None:
        grown, pose = self.map, found.camera_T_world
        grown.append(stamp_ns, pyramid, pose, *grown.observe(self._local, pyramid, pose))
        old = grown.aligner(np.flatnonzero(~self._mask(self._local.rows)))
        if again := old.at(pyramid, pose) or old.from_afar(pyramid, pose):
            self._join(old, again)
        grown.adjust_window()
        if len(grown) % PLACES.every == 0:
            self._look_for_loop(features := find_features(pyramid))
            self._places.add(len(grown) - 1, features)
        if len(grown) > GROWTH.growth * self._adjusted_at:
            grown.adjust_all()
            self._adjusted_at = len(grown)
        grown.seed(grown.poses.pose(-1).inverse().apply(grown.points_in(len(grown) - 1)))
        self._local, self._tracked = grown.aligner(grown.window()[1]), 0

    def _carries_scale(self, found: Located) -> bool:
        """A camera that turns on the spot soon sees only guessed depths. Nothing would tie what follows to the map."""
        return self.map.count_solid(found.rows) >= GROWTH.min_solid

    def _recognize(
        self, pyramid: np.ndarray, features: Features, known: np.ndarray
    ) -> Iterator[tuple[RigidAligner, Located]]:
        """The places that the frame bears out, in keyframes that do not observe the landmarks `known`."""
        seen, is_known = self.map.seen, self._mask(known)
        shared = np.bincount(seen.keyframes[is_known[seen.landmarks]], minlength=len(self.map))
        for keyframe, pose in self._places.recognize(features, shared <= PLACES.max_shared):
            span = np.searchsorted(seen.keyframes, (keyframe - PLACES.every, keyframe + PLACES.every + 1))
            rows = np.unique(seen.landmarks[slice(*span)])
            aligner = self.map.aligner(rows[~is_known[rows]])
            if (found := aligner.from_afar(pyramid, pose)) and found.is_sure:
                yield aligner, found

    def _look_for_loop(self, features: Features) -> None:
        """One that has drifted too far for old patches to be found where the pose puts them."""
        known = self.map.seen.of_keyframe(len(self.map) - 1).landmarks
        if place := next(self._recognize(self.map.pyramids[-1], features, known), None):
            self._join(*place)
            self.map.adjust_window()

    def _join(self, aligner: RigidAligner, found: Located) -> None:
        """The newest keyframe observes old landmarks too. If they put it elsewhere, the map must bend to fit both."""
        grown, newest = self.map, len(self.map) - 1
        seen, poses, patches, miss_px = grown.seen, grown.poses, grown.patches, self._miss_px(newest, found)
        if miss_px > GROWTH.loop_px and not found.is_sure:
            return
        grown.add_observations(*grown.observe(aligner, grown.pyramids[-1], found.camera_T_world))
        if miss_px <= GROWTH.loop_px:
            return
        fits = grown.adjust_all(miss_px) < OUTLIERS.inlier_chi2
        own = fits[np.searchsorted(seen.keyframes, newest) : len(seen.keyframes)]
        if own.sum() >= GROWTH.loop_fitting_share * len(own) and self._miss_px(newest, found) < GROWTH.loop_px:
            self.loops, self._adjusted_at = self.loops + 1, len(grown)
        else:
            grown.seen, grown.poses, grown.patches = seen, poses, patches
            self._failed_loops.append((newest, found))

    def _miss_px(self, keyframe: int, found: Located) -> float:
        grown = self.map
        rays = unit(grown.poses.pose(keyframe).inverse().apply(grown.patches.points_m[found.rows]))
        misses = rays - unit(pixel_rays(grown.view, pixels_of(found.matches)))
        return grown.view.fx * float(np.median(np.linalg.norm(misses, axis=1)))

    def _mask(self, landmarks: np.ndarray) -> np.ndarray:
        return np.bincount(landmarks, minlength=len(self.map.patches.points_m)) > 0
