"""Which wall a run has looked at: what was inside the picture, faced the camera, and was not hidden by a fold."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.view import pixel_grid, sees
from capsule_pose_ros.wall.raster import rasterize
from capsule_pose_ros.wall.surface import Surface

UNSEEN_RGB = np.array([70, 110, 160], np.uint8)


@dataclass(frozen=True)
class CoverageSettings:
    # The side of the depth buffer. Its projection is stereographic, which suits a fisheye too.
    side_px: int = 128
    # A pose adds nothing new until it has moved by this much, in radians or shares of the depth.
    min_move: float = 0.04
    # A vertex is hidden if it lies so many steps of the mesh behind the wall that the pixels around it show.
    hidden_steps: float = 0.5
    # A vertex of a new mesh is the same wall as one of the old mesh within so many steps.
    same_steps: float = 2.0


COVERAGE = CoverageSettings()


class Coverage:
    """`seen` marks the vertices of `surface` that some pose has shown.

    `picture` (h, w) marks the camera's pixels that show anything, if a border hides the others.
    """

    def __init__(self, surface: Surface, camera: CameraModel, picture: np.ndarray | None = None) -> None:
        self.surface, side = surface, COVERAGE.side_px
        whole = _field(camera, picture, side / 2)
        reach_px = np.abs(pixel_grid(side, side)[whole] - (side - 1) / 2).max(initial=1.0) + 2
        self._focal_px = side * side / 4 / reach_px
        self._field = _field(camera, picture, self._focal_px)
        self._ranges_m, self._faces = np.empty((side, side), np.float32), np.empty((side, side), np.int32)
        self.reset()

    def reset(self) -> None:
        self.seen = np.zeros(len(self.surface), bool)
        self._last: Pose | None = None

    @property
    def share(self) -> float:
        """Of the mapped wall's area."""
        return float(self.surface.areas_m2 @ self.seen / self.surface.areas_m2.sum()) if self.seen.any() else 0.0

    @property
    def colours_rgb(self) -> np.ndarray:
        return np.where(self.seen[:, None], self.surface.colours_rgb, UNSEEN_RGB)

    def add(self, world_T_camera: Pose) -> None:
        if self._last and not self._has_moved(self._last.inverse() @ world_T_camera):
            return
        self._last, surface = world_T_camera, self.surface
        map_T_camera = surface.in_map(world_T_camera)
        camera_T_map = map_T_camera.inverse().matrix.astype(np.float32)
        places = _project(surface.vertices_m, camera_T_map, self._focal_px, COVERAGE.side_px)
        rasterize(places, surface.faces, self._ranges_m, self._faces)
        eye_m, slack_m = map_T_camera.position_m.astype(np.float32), COVERAGE.hidden_steps * surface.step_m
        _mark(places, surface.vertices_m, surface.normals, eye_m, self._field, self._ranges_m, slack_m, self.seen)

    def use(self, surface: Surface) -> None:
        """Goes on with a map that this run has grown. New wall counts as seen, since the run has mapped it."""
        reach_m = COVERAGE.same_steps * max(surface.step_m, self.surface.step_m)
        rows = self.surface.tree.query(surface.vertices_m, distance_upper_bound=reach_m)[1]
        self.surface, self.seen, self._last = surface, np.append(self.seen, True)[rows], None

    def _has_moved(self, last_T_now: Pose) -> bool:
        shifted = np.linalg.norm(last_T_now.position_m) > COVERAGE.min_move * self.surface.depth_m
        return bool(shifted or np.trace(last_T_now.rotation) < 1 + 2 * np.cos(COVERAGE.min_move))


def _field(camera: CameraModel, picture: np.ndarray | None, focal_px: float) -> np.ndarray:
    """Which pixels of the depth buffer lie inside the camera's picture."""
    plane = (pixel_grid(COVERAGE.side_px, COVERAGE.side_px) - (COVERAGE.side_px - 1) / 2) / focal_px
    forward = (1 - np.square(plane).sum(axis=-1, keepdims=True)) / 2
    rays = np.concatenate([plane / forward.clip(min=1e-3), np.ones_like(forward)], axis=-1)
    field = sees(camera, rays) & (forward[..., 0] > 1e-3)
    if picture is not None:
        x, y = camera.project(rays[field]).round().astype(int).T
        field[field.copy()] = picture[y, x]
    return field


@kernel
def _project(vertices_m: np.ndarray, t: np.ndarray, focal_px: float, side_px: int) -> np.ndarray:
    """The `places` of `rasterize`, for the vertices in view of the camera `t`."""
    places, middle = np.full((len(vertices_m), 3), np.nan, np.float32), (side_px - 1) / 2
    for row in range(len(vertices_m)):
        a, b, c = vertices_m[row, 0], vertices_m[row, 1], vertices_m[row, 2]
        z = t[2, 0] * a + t[2, 1] * b + t[2, 2] * c + t[2, 3]
        if z > 0:
            x, y = t[0, 0] * a + t[0, 1] * b + t[0, 2] * c + t[0, 3], t[1, 0] * a + t[1, 1] * b + t[1, 2] * c + t[1, 3]
            range_m = np.sqrt(x * x + y * y + z * z)
            scale = focal_px / (range_m + z)
            # A margin keeps the faces that reach into the buffer.
            if scale * max(abs(x), abs(y)) < 1.3 * middle:
                places[row, 0], places[row, 1], places[row, 2] = middle + scale * x, middle + scale * y, range_m
    return places


@kernel
def _mark(
    places: np.ndarray,
    vertices_m: np.ndarray,
    normals: np.ndarray,
    eye_m: np.ndarray,
    field: np.ndarray,
    ranges_m: np.ndarray,
    slack_m: float,
    seen: np.ndarray,
) -> None:
    last = len(field) - 1
    for row in range(len(seen)):
        x, y = places[row, 0], places[row, 1]
        if seen[row] or not (0 <= x < last and 0 <= y < last and field[int(y + 0.5), int(x + 0.5)]):
            continue
        facing = 0.0
        for j in range(3):
            facing += (eye_m[j] - vertices_m[row, j]) * normals[row, j]
        i, j = int(y), int(x)
        farthest_m = max(ranges_m[i, j], ranges_m[i, j + 1], ranges_m[i + 1, j], ranges_m[i + 1, j + 1])
        seen[row] = facing > 0 and places[row, 2] < farthest_m + slack_m
