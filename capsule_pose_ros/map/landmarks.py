"""The map: landmarks that keep their ids, each with its place and its appearance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.formats.model_parts import LandmarkArrays
from capsule_pose_ros.vision.patches import Patches


@dataclass(frozen=True, eq=False)
class Map:
    """Row by row, `ids` (n,) name the `patches`. Rows shift as landmarks come and go; ids rise and are never reused.

    The next new landmark gets `next_id`.
    """

    patches: Patches
    ids: np.ndarray
    next_id: int

    @staticmethod
    def empty() -> Map:
        return Map(Patches.blank(0), np.zeros(0, np.int64), 0)

    @staticmethod
    def from_arrays(arrays: LandmarkArrays) -> Map:
        return Map(Patches(*(getattr(arrays, name) for name in Patches._fields)), arrays.ids, int(arrays.next_id))

    def to_arrays(self) -> LandmarkArrays:
        return LandmarkArrays(**self.patches._asdict(), ids=self.ids, next_id=np.array(self.next_id))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def points_m(self) -> np.ndarray:
        return self.patches.points_m

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Raises KeyError if one of those landmarks is not in the map."""
        if len(gone := np.setdiff1d(ids, self.ids)):
            raise KeyError(gone)
        return np.searchsorted(self.ids, ids)

    def select(self, kept: np.ndarray) -> Map:
        """The landmarks in the mask `kept`."""
        return Map(self.patches.select(kept), self.ids[kept], self.next_id)

    def updated(self, **columns: np.ndarray) -> Map:
        """The same landmarks, with new values in those columns of their patches."""
        typed = {name: values.astype(getattr(self.patches, name).dtype) for name, values in columns.items()}
        return Map(self.patches._replace(**typed), self.ids, self.next_id)

    def replaced(self, rows: np.ndarray, new: Patches) -> Map:
        """The same landmarks, with those patches in those rows."""
        patches = Patches(*map(np.copy, self.patches))
        for column, values in zip(patches, new, strict=True):
            column[rows] = values
        return Map(patches, self.ids, self.next_id)

    def extended(self, new: Patches) -> Map:
        end = self.next_id + len(new.points_m)
        return Map(self.patches.joined(new), np.append(self.ids, np.arange(self.next_id, end)), end)
