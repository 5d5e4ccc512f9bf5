"""What the last frames say about where this one will show each patch, beyond what its pose says."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.vision.matching import pixels_of
from capsule_pose_ros.vision.view import pixel_rays

# A point moves like those that lie within about this share of its distance from the camera.
REACH = 0.2


class Basis(Enum):
    """What a pose is fitted to."""

    WHOLE = "all of the wall in view, rigid or swaying"
    RESTING = "the part of the wall that rests while the remainder moves"
    CARRIED = "the wall as the last frame saw it, since a resting part was last in view"


class SeenWall(NamedTuple):
    """Rows of the map, their points, and how far from those one frame saw the wall. It sees no move along its rays."""

    rows: np.ndarray
    points_m: np.ndarray
    moves_m: np.ndarray

    @staticmethod
    def of(
        view: CameraModel, camera_T_world: Pose, rows: np.ndarray, points_m: np.ndarray, matches: np.ndarray
    ) -> SeenWall:
        seen_m = pixel_rays(view, pixels_of(matches)) * camera_T_world.apply(points_m)[:, 2:]
        return SeenWall(rows, points_m, (camera_T_world.inverse().apply(seen_m) - points_m).astype(np.float32))


@dataclass(frozen=True)
class Forecast:
    """The wall is known to move by `moved_m` or more, and `wall` is given once it has left the map.

    Unless the last pose had the whole wall as its `basis`, `carried` is its covariance as it will have grown by this
    frame. A view that `is_faint` needs more patches.
    """

    sweep: Sweep | None = None
    moved_m: float = 0.0
    wall: SeenWall | None = None
    basis: Basis = Basis.WHOLE
    carried: np.ndarray | None = None
    is_faint: bool = False

    def shutter_shifts_px(self, camera_T_world: Pose, points_m: np.ndarray) -> np.ndarray:
        return self.sweep.shifts_px(camera_T_world, points_m) if self.sweep else np.zeros((len(points_m), 2))

    def shifts_px(self, matrix: np.ndarray, camera_T_world: Pose, points_m: np.ndarray) -> np.ndarray:
        """(n, 2), by the shutter and the wall together."""
        shifts_px = self.shutter_shifts_px(camera_T_world, points_m)
        if self.wall:
            _add_wall_shifts(
                matrix @ camera_T_world.matrix,
                points_m,
                self.wall.points_m.T.copy(),
                self.wall.moves_m.T.copy(),
                shifts_px,
            )
        return shifts_px


@kernel
def _add_wall_shifts(
    projection: np.ndarray, points_m: np.ndarray, anchors_m: np.ndarray, moves_m: np.ndarray, shifts_px: np.ndarray
) -> None:
    """Each point takes a mean of the moves (3, n), weighted by how near their anchors are."""
    p, f32 = projection, np.float32
    for k, (x, y, z) in enumerate(points_m):
        depth_m = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
        scale, total, dx, dy, dz = f32((REACH * depth_m) ** -2), f32(1e-12), f32(0), f32(0), f32(0)
        for n in range(anchors_m.shape[1]):
            apart = scale * ((anchors_m[0, n] - x) ** 2 + (anchors_m[1, n] - y) ** 2 + (anchors_m[2, n] - z) ** 2)
            weight = f32(1) / (f32(1) + apart) ** 4
            total, dx, dy, dz = (
                total + weight,
                dx + weight * moves_m[0, n],
                dy + weight * moves_m[1, n],
                dz + weight * moves_m[2, n],
            )
        moved_m = depth_m + (p[2, 0] * dx + p[2, 1] * dy + p[2, 2] * dz) / total
        for i in range(2):
            mapped = p[i, 0] * x + p[i, 1] * y + p[i, 2] * z + p[i, 3]
            shifts_px[k, i] += (
                mapped + (p[i, 0] * dx + p[i, 1] * dy + p[i, 2] * dz) / total
            ) / moved_m - mapped / depth_m
