"""What the last frames say about where this one will show each patch, beyond what its pose says."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.course import Course
from capsule_pose_ros.tracking.seen_wall import SeenWall
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.matching import match_all
from capsule_pose_ros.vision.patches import Patches


@dataclass(frozen=True)
class ForecastSettings:
    # A ring that comes into view is steeper than the last frame foretells. So a patch that a search of up to the first
    # radius finds with less than the first correlation gets one of the second radius, where it needs the second.
    radii: tuple[int, int] = (2, 6)
    correlations: tuple[float, float] = (0.6, 0.7)


FORECAST = ForecastSettings()


class Basis(Enum):
    """What a pose is fitted to."""

    WHOLE = "all of the wall in view, rigid or swaying"
    RESTING = "the part of the wall that rests while the remainder moves"
    MOVING = "a contraction that fills the view"


@dataclass(frozen=True)
class Forecast:
    """The wall is known to move by `moved_m` or more, and `wall` is given once it has left the map.

    It `contracts` once the frames have shown that. A view that `is_faint` needs more patches. The camera's
    `course` is known while it sees a contraction. A map that `is_young` follows the wall's shape, so it shows none.
    """

    sweep: Sweep | None = None
    moved_m: float = 0.0
    wall: SeenWall | None = None
    contracts: bool = False
    is_faint: bool = False
    course: Course | None = None
    is_young: bool = False

    def shutter_shifts_px(self, camera_T_world: Pose, points_m: np.ndarray) -> np.ndarray:
        return self.sweep.shifts_px(camera_T_world, points_m) if self.sweep else np.zeros((len(points_m), 2))

    def match(
        self, pyramid: np.ndarray, patches: Patches, rows: np.ndarray, matrix: np.ndarray, pose: Pose, radius: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `match_all`. Also gives the points where the wall has taken those rows, and the shutter's shifts."""
        if self.wall:
            patches, rows = patches.select(rows), np.arange(len(rows))
            moves_m, _ = self.wall.around(pose, patches.points_m, patches.axes_m)
            points_m, axes_m = patches.points_m + moves_m[:, 0], patches.axes_m + moves_m[:, 1:]
            patches = patches._replace(points_m=points_m, axes_m=axes_m)
        points_m = patches.points_m.take(rows, axis=0)
        shifts_px = self.shutter_shifts_px(pose, points_m)
        matches = match_all(pyramid, patches, rows, matrix, pose, radius, shifts_px)
        (near, far), (poor, sure) = FORECAST.radii, FORECAST.correlations
        if self.wall and self.contracts and radius <= near:
            missed = np.flatnonzero(matches["visible"] & (matches["correlation"] < poor))
            again = match_all(pyramid, patches, missed, matrix, pose, far, shifts_px[missed])
            is_sure = again["correlation"] > sure
            matches[missed[is_sure]] = again[is_sure]
        return matches, points_m, shifts_px
