"""The state of a map that is still growing: its keyframes, landmarks and observations, as they come and go."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.drift import Drift
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.rigid_alignment import RigidAligner
from capsule_pose_ros.mapping.shutter import Shutter
from capsule_pose_ros.vision.matching import MATCH
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.pyramid import LEVELS
from capsule_pose_ros.vision.resection import step_between

# What is kept of a landmark: how often it was tried and found, whether it was seen with parallax, the first keyframe
# that saw it, and its depth's deviation as a share. Its inverse distance there was guessed as `nearness`, give or take
# 1 / `firmness`, which is 0 once the guess is no longer needed.
RECORD = np.dtype(
    [("solid", bool), ("host", int), *((name, float) for name in ("tries", "hits", "sigma", "nearness", "firmness"))]
)
NO_ROWS, NO_MATCHES = np.zeros(0, np.int64), np.zeros(0, MATCH)


class Shot(NamedTuple):
    """A frame's pyramid, and that of the right camera in the same view.

    `sway` is how far frames have lately found the wall from the map, as a share of its distance.
    """

    stamp_ns: int
    pyramid: np.ndarray
    right: np.ndarray | None = None
    sway: float = 0.0


class GrowingMap:
    """Rows last until `keep` or `join` is called. A track is a chain of tracked frames.

    The landmarks of a `base` map are held where they are. With `left_T_right`, the map is in metres.
    """

    def __init__(self, view: CameraModel, left_T_right: Pose | None = None, base: Map | None = None) -> None:
        self.view, self.landmarks, self.poses = view, base or Map.empty(), Poses.of([])
        self.cameras = (RigCamera(view), *([RigCamera(view, left_T_right)] if left_T_right else []))
        self.first_free_id = self.landmarks.next_id
        self.seen = self._room = Observations.gather([(NO_ROWS, NO_MATCHES)])
        self.records, self.drift = np.zeros(len(self.landmarks), RECORD), Drift.none(len(self.landmarks))
        self.records["solid"] = True
        # Each keyframe's pose step in a second.
        self.shutter, self.rates = Shutter(view, view), np.zeros((0, 6))
        # That of the landmarks which are cut next.
        self.seed_drift = np.zeros((7, 7))
        # How well the window knew the newest keyframe's rotation.
        self.turn_sigma_rad = np.inf
        self._pyramids = np.zeros((0, 2 * view.height - (2 * view.height >> LEVELS), view.width), np.int8)
        self.stamps_ns, self._tracks, self._track_start = NO_ROWS, NO_ROWS, 0

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def patches(self) -> Patches:
        return self.landmarks.patches

    @property
    def pyramids(self) -> np.ndarray:
        return self._pyramids[: len(self)]

    @property
    def held(self) -> np.ndarray:
        return self.landmarks.ids < self.first_free_id

    @property
    def confirmed(self) -> np.ndarray:
        """The landmarks that have kept their place while the camera moved, as no glint, speck or smear does."""
        hits, tries = self.records["hits"], self.records["tries"]
        return self.held | self.records["solid"] & (hits >= np.maximum(GROWTH.min_hits, GROWTH.min_hit_share * tries))

    @property
    def has_scale(self) -> bool:
        """Whether enough landmarks have been seen with parallax. Until then, the guessed depths hold the scale."""
        return bool(np.count_nonzero(self.records["solid"]) >= GROWTH.solid_anchors)

    @property
    def is_tried(self) -> np.ndarray:
        """The landmarks that are still worth a try. One that keeps failing would only block its cell."""
        return self.held | (
            self.records["hits"] + GROWTH.spare_misses > GROWTH.min_hit_share * (self.records["tries"] + 4)
        )

    @property
    def trusts(self) -> np.ndarray:
        """The weight of each landmark in an adjustment."""
        trusts = np.clip(self.patches.qualities / GROWTH.trusted_quality, 0.2, 1.0) ** GROWTH.trust_power
        return np.maximum(trusts, self.held, dtype=float)

    def begin_track(self) -> None:
        self._track_start = len(self)

    def reconstruction(self) -> Reconstruction:
        """Its keyframes are in the order in which they were added, and name no frames."""
        return Reconstruction(
            self.cameras, self.keyframes(), (), self.landmarks, self.seen, first_free_id=self.first_free_id
        )

    def keyframes(self, first: int = 0) -> Keyframes:
        rows = np.arange(first, len(self))
        return Keyframes(0 * rows, rows, self.stamps_ns[first:], self._tracks[first:], self.poses.select(rows))

    def points_in(self, keyframe: int) -> np.ndarray:
        return self.patches.points_m[self.seen.of_keyframe(keyframe).landmarks]

    def aligner(self, rows: np.ndarray | None = None) -> RigidAligner:
        """On those landmarks, or on all."""
        return RigidAligner(self.view, self.patches, rows)

    def mask(self, landmarks: np.ndarray) -> np.ndarray:
        return np.bincount(landmarks, minlength=len(self.landmarks)) > 0

    def window(self) -> tuple[int, np.ndarray]:
        """The first of the newest keyframes, and the landmarks that they observe."""
        first = max(len(self) - self._window_size(), self._track_start)
        return first, np.flatnonzero(self.mask(self.seen.landmarks[np.searchsorted(self.seen.keyframes, first) :]))

    def neighbourhood(self, landmarks: np.ndarray, least: int = GROWTH.neighbour_landmarks) -> np.ndarray:
        """The mask of the landmarks in all keyframes that share so many of those. Adjustment has made them agree."""
        shared = np.bincount(self.seen.keyframes, self.mask(landmarks)[self.seen.landmarks], len(self))
        near = self.seen.landmarks[(shared >= least)[self.seen.keyframes]]
        return self.mask(np.append(landmarks, near))

    def rate_at(self, stamp_ns: int, camera_T_world: Pose) -> np.ndarray:
        """The pose step in a second of a frame that follows the newest keyframe. Zero if it begins a track."""
        if len(self) == self._track_start or not (span_s := 1e-9 * (stamp_ns - self.stamps_ns[-1])):
            return np.zeros(6)
        return step_between(self.poses.pose(-1).inverse(), camera_T_world) / span_s

    def append(self, stamp_ns: int, pyramid: np.ndarray, camera_T_world: Pose) -> None:
        self.rates = np.vstack([self.rates, self.rate_at(stamp_ns, camera_T_world)])
        self._store(pyramid[None])
        self.stamps_ns, self._tracks = np.append(self.stamps_ns, stamp_ns), np.append(self._tracks, self._track_start)
        self.poses = self.poses.joined(Poses.of([camera_T_world.inverse()]))

    def add_landmarks(self, seeds: Patches, records: np.ndarray) -> np.ndarray:
        """Gives their rows."""
        self.landmarks, self.records = self.landmarks.extended(seeds), np.append(self.records, records)
        self.drift = self.drift.extended(self.seed_drift, len(records))
        return np.arange(len(self.records) - len(records), len(self.records))

    def add_observations(self, rows: np.ndarray, matches: np.ndarray, cameras: np.ndarray | int = 0) -> None:
        """To the newest keyframe. The columns are views of longer arrays, so that they are seldom copied."""
        start, end = len(self.seen.keyframes), len(self.seen.keyframes) + len(rows)
        if end > len(self._room.keyframes):
            self._room = Observations(*(np.resize(column, 2 * end) for column in self.seen))
        for column, values in zip(self._room, (len(self) - 1, cameras, rows, matches), strict=True):
            column[start:end] = values
        self.seen = self._room.select(slice(end))

    def keep(self, keyframes: np.ndarray, landmarks: np.ndarray) -> None:
        """Only those in the two masks. A gap ends a track."""
        seen, numbers = self.seen.select(keyframes[self.seen.keyframes]), np.cumsum(keyframes) - 1
        self.seen = self._room = seen._replace(keyframes=numbers[seen.keyframes]).of_landmarks(landmarks)
        for row, old in enumerate(np.flatnonzero(keyframes)):
            self._pyramids[row] = self._pyramids[old]
        begins = np.append(True, (np.diff(self._tracks) != 0) | ~keyframes[:-1])[keyframes]
        self._tracks = np.maximum.accumulate(begins * np.arange(len(begins)))
        self._track_start = int(self._tracks[-1])
        self.stamps_ns, self.poses = self.stamps_ns[keyframes], self.poses.select(keyframes)
        self.landmarks, self.drift = self.landmarks.select(landmarks), self.drift.select(landmarks)
        self.rates, self.records = self.rates[keyframes], self.records[landmarks]
        self.records["firmness"] *= keyframes[self.records["host"]]
        self.records["host"] = self.seen.first_keyframes(len(self.landmarks))

    def move(self, similarity: Similarity) -> None:
        moved = similarity.reconstruction(self.reconstruction())
        self.poses, self.landmarks = moved.keyframes.poses, moved.map
        self.rates[:, :3] *= similarity.scale
        self.records["nearness"] /= similarity.scale
        self.records["firmness"] *= similarity.scale

    def join(self, other: GrowingMap, drift: np.ndarray) -> None:
        """Takes in another map in the same frame, whose keyframes become the newest. Its ids rise by `next_id`."""
        first, ours, theirs = len(self), self.landmarks, other.landmarks
        seen = other.seen._replace(keyframes=other.seen.keyframes + first, landmarks=other.seen.landmarks + len(ours))
        self.seen = self._room = Observations(*map(np.concatenate, zip(self.seen, seen, strict=True)))
        ids = np.append(ours.ids, theirs.ids + ours.next_id)
        self.landmarks = replace(ours.extended(theirs.patches), ids=ids, next_id=ours.next_id + theirs.next_id)
        self.records, self.drift = np.append(self.records, other.records), self.drift.extended(drift, len(theirs))
        self.records["host"][len(ours) :] += first
        self._store(other.pyramids)
        self._tracks, self._track_start = np.append(self._tracks, other._tracks + first), other._track_start + first
        self.stamps_ns, self.poses = np.append(self.stamps_ns, other.stamps_ns), self.poses.joined(other.poses)
        self.rates = np.vstack([self.rates, other.rates])

    def _window_size(self) -> int:
        """It reaches back over some travel, but not beyond the last keyframe there that needed new landmarks."""
        least, most = GROWTH.window
        if len(self) <= least:
            return least
        positions_m = self.poses.positions_m[: -most - 1 : -1]
        reach_m = np.linalg.norm(self.points_in(len(self) - 1) - positions_m[0], axis=1)
        travels_m = np.cumsum(np.linalg.norm(np.diff(positions_m, axis=0), axis=1))
        size = 1 + np.searchsorted(travels_m, GROWTH.window_travel * np.median(reach_m) if len(reach_m) else 0.0)
        seen = self.seen.select(slice(np.searchsorted(self.seen.keyframes, len(self) - size), None))
        is_old = self.held[seen.landmarks] | (self.records["host"][seen.landmarks] < seen.keyframes - most)
        leads = np.bincount(len(self) - seen.keyframes, is_old - GROWTH.known_share)
        return int(np.flatnonzero(leads < 0).max(initial=least))

    def _store(self, pyramids: np.ndarray) -> None:
        """Pages that are never written take no memory."""
        if (end := len(self) + len(pyramids)) > len(self._pyramids):
            old, self._pyramids = self.pyramids, np.zeros((max(4 * end, 256), *pyramids.shape[1:]), np.int8)
            self._pyramids[: len(old)] = old
        self._pyramids[len(self) : end] = pyramids
