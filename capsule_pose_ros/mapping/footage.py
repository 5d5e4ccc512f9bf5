"""The frames that a map is made of, and what was seen in them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel

# With this many sightings, the images pin a frame down.
PINNING_SIGHTINGS = 15


@dataclass(frozen=True, eq=False)
class Footage:
    """Frames in order of time, as the `details` of `localization.texture` in one pinhole view.

    `labels` (n, 3, 4) are the given camera_T_world. Frames follow each other closely within one of `stretches` (n,).
    """

    view: CameraModel
    details: np.ndarray
    labels: np.ndarray
    stretches: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, kept: np.ndarray) -> Footage:
        """The frames in the mask `kept`. A hole in it ends a stretch."""
        stretches = (self.stretches + np.cumsum(~kept))[kept]
        return Footage(self.view, self.details[kept], self.labels[kept], stretches)


class Sightings(NamedTuple):
    """Row by row, sorted by frame: that frame saw that point, as `localization.matching` describes a match."""

    frames: np.ndarray
    points: np.ndarray
    matches: np.ndarray

    @staticmethod
    def gather(per_frame: Iterable[tuple[np.ndarray, np.ndarray]]) -> Sightings:
        """From each frame's points and matches."""
        points, matches = zip(*per_frame, strict=True)
        frames = np.repeat(np.arange(len(points)), [len(rows) for rows in points])
        return Sightings(frames, np.concatenate(points), np.concatenate(matches))

    def select(self, rows: np.ndarray | slice) -> Sightings:
        return Sightings(self.frames[rows], self.points[rows], self.matches[rows])

    def pinned(self, frames: int) -> np.ndarray:
        """For each of so many frames, whether the images pin it down."""
        return np.bincount(self.frames, minlength=frames) >= PINNING_SIGHTINGS

    def of_frame(self, frame: int) -> Sightings:
        return self.select(slice(*np.searchsorted(self.frames, (frame, frame + 1))))

    def of_points(self, kept: np.ndarray) -> Sightings:
        """Those of the points in the mask `kept`, renumbered to match `points[kept]`."""
        frames, points, matches = self.select(kept[self.points])
        return Sightings(frames, (np.cumsum(kept) - 1)[points], matches)
