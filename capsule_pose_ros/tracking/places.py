"""The place index: gives rough poses for one frame alone, in a scene that no network was trained on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MAX_WORDS, MapModel, PlaceArrays
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.runtime.progress import parallel_map
from capsule_pose_ros.tracking.place_entries import Entries, by_word, merged, new_entries, thinned
from capsule_pose_ros.tracking.place_matching import Effort, Place, find_places
from capsule_pose_ros.vision.features import Look, describe, find_blobs, shipped_network


class Attempt(NamedTuple):
    """The blobs to describe, and how hard their place is sought."""

    looks: tuple[Look, ...]
    effort: Effort


QUICK = Effort(probes=3, matches=80, seeds=10, min_votes=5.0)
THOROUGH = Effort(probes=10, matches=900, seeds=100, min_votes=4.3)


@dataclass(frozen=True)
class PlaceSettings:
    # A keyframe gives more features than a query, so that the query's are among them.
    looks: tuple[Look, ...] = (Look(1.0, 70), Look(1.41, 130), Look(2.0, 100), Look(2.83, 40))
    # Most frames need only the first attempt, which is the quickest. The last two suit a capsule that lies on the wall.
    attempts: tuple[Attempt, ...] = (
        Attempt((Look(2.0, 36),), QUICK),
        Attempt((Look(2.0, 60), Look(1.41, 50)), THOROUGH),
        Attempt((Look(3.4, 30, 1.6), Look(2.4, 40, 1.8), Look(1.68, 40, 2.0)), THOROUGH),
        Attempt((Look(2.83, 35, 1.4), Look(2.0, 35, 1.4), Look(1.41, 40, 2.0)), THOROUGH),
    )
    # Bounds the index's size and the time of a search. A full index is thinned to this share, so that it seldom is.
    max_entries: int = 130_000
    thinned_share: float = 0.85
    # The entries of so many keyframes are merged into the index at once.
    batch_keyframes: int = 200


PLACES = PlaceSettings()


@dataclass(frozen=True, eq=False)
class Places:
    """`entries` are sorted by word, and were described by `network_onnx`. Those whose landmark is gone are ignored."""

    network_onnx: bytes
    entries: Entries

    @staticmethod
    def empty() -> Places:
        return Places(shipped_network(), Entries.empty())

    @staticmethod
    def of(model: MapModel) -> Places:
        """Empty for a model that was written without an index."""
        return Places(model.network_onnx, Entries(**vars(model.places))) if model.places else Places.empty()

    def to_arrays(self, landmarks: Map) -> PlaceArrays:
        return PlaceArrays(*thinned(self.entries, landmarks, PLACES.max_entries))

    def __len__(self) -> int:
        return len(self.entries.words)

    def with_keyframes(self, reconstruction: Reconstruction, pyramids: np.ndarray, keyframes: Iterable[int]) -> Places:
        """`pyramids` has one for every keyframe of the reconstruction."""
        view, landmarks, poses = reconstruction.view, reconstruction.map, reconstruction.keyframes.poses

        def entries_of(keyframe: int) -> Entries:
            rows = reconstruction.observations.of_keyframe(keyframe).landmarks
            return self._entries_of(view, pyramids[keyframe], poses.pose(keyframe), landmarks, rows)

        places, found = self, parallel_map(entries_of, keyframes)
        while batch := list(islice(found, PLACES.batch_keyframes)):
            places = places._with(landmarks, *batch)
        return places

    def with_frame(
        self, view: CameraModel, pyramid: np.ndarray, world_T_camera: Pose, landmarks: Map, rows: np.ndarray
    ) -> Places:
        """With one more frame, which observes those rows of the map."""
        return self._with(landmarks, self._entries_of(view, pyramid, world_T_camera, landmarks, rows))

    def joined(self, other: Places, first_id: int) -> Places:
        """For two maps that become one. The ids of the other's landmarks rise by `first_id`."""
        if other.network_onnx != self.network_onnx:
            return self
        renamed = other.entries._replace(landmark_ids=other.entries.landmark_ids + first_id)
        return replace(self, entries=by_word(self.entries, renamed)[0])

    def recognize(
        self, view: CameraModel, pyramid: np.ndarray, landmarks: Map, attempt: int = 0, wanted: np.ndarray | None = None
    ) -> list[Place]:
        """The likeliest place, then a look-alike if there is one. `wanted` is a mask of the landmarks that count."""
        return self.search(view, pyramid, landmarks, attempt, wanted) if len(self) and len(landmarks) else []

    def search(
        self, view: CameraModel, pyramid: np.ndarray, landmarks: Map, attempt: int = 0, wanted: np.ndarray | None = None
    ) -> list[Place]:
        """The same, with all its steps even if there is nothing to find."""
        looks, effort = PLACES.attempts[attempt]
        features = describe(self.network_onnx, find_blobs(view, pyramid, looks))
        return find_places(features, self.entries, self._starts, landmarks, effort, wanted)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.entries.words, np.arange(MAX_WORDS + 1, dtype=np.int16))

    def _entries_of(
        self, view: CameraModel, pyramid: np.ndarray, world_T_camera: Pose, landmarks: Map, rows: np.ndarray
    ) -> Entries:
        features = describe(self.network_onnx, find_blobs(view, pyramid, PLACES.looks))
        return new_entries(features, world_T_camera, landmarks, rows)

    def _with(self, landmarks: Map, *new: Entries) -> Places:
        entries = merged(landmarks, self.entries, *new)
        if len(entries.words) > PLACES.max_entries:
            entries = thinned(entries, landmarks, int(PLACES.thinned_share * PLACES.max_entries))
        return replace(self, entries=entries)
