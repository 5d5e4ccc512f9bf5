"""Small flat pieces of wall, each with its texture, and which of them a pose can see."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.pyramid import LEVELS

PATCH_TEXELS = 12


class VisibilitySettings(NamedTuple):
    """From where a patch is worth a try."""

    # Shading and small folds change with the viewpoint: a patch is tried up to this far from its usual line of sight.
    min_view_cosine: float = float(np.cos(np.radians(55.0)))
    # A capsule that lies on the wall may have nothing better than this.
    grazing_cosine: float = float(np.cos(np.radians(110.0)))
    # The wall is not flat, so such a view finds a patch elsewhere: by this many texels, times 1 less that cosine.
    relief_texels: float = 1.3
    # A texel must cover this many pixels of the level on which it is matched, and up to twice as many.
    min_texel_px: float = 0.7
    # Close to the wall, the coarsest level has to serve for texels of up to so many pixels of the view.
    max_texel_px: float = 9.0


VISIBILITY = VisibilitySettings()


class Patches(NamedTuple):
    """Row by row, in the world frame; float32 but for the int8 templates."""

    points_m: np.ndarray  # (n, 3) centres
    axes_m: np.ndarray  # (n, 2, 3) the step from one texel to the next, across and down
    sights: np.ndarray  # (n, 3) the usual unit line of sight, from camera to patch
    qualities: np.ndarray  # (n,) how much a try at matching it tells, on average
    templates: np.ndarray  # (n, PATCH_TEXELS, PATCH_TEXELS)

    def select(self, rows: np.ndarray | slice) -> Patches:
        return Patches(*(column[rows] for column in self))

    def joined(self, other: Patches) -> Patches:
        return Patches(*map(np.concatenate, zip(self, other, strict=True)))

    @staticmethod
    def blank(count: int) -> Patches:
        columns = (np.zeros((count, *shape), np.float32) for shape in ((3,), (2, 3), (3,), ()))
        return Patches(*columns, np.zeros((count, PATCH_TEXELS, PATCH_TEXELS), np.int8))  # type: ignore[call-arg]


class PatchIndex:
    """Finds the patches worth matching from a pose. With `grazing`, also those that it sees from well aside."""

    def __init__(self, patches: Patches, view: CameraModel) -> None:
        self._view, self._matrix = view, view.matrix
        self.patches = patches
        # One contiguous row a coordinate lets the test of every patch vectorize.
        sizes_m = np.sqrt(np.linalg.norm(np.cross(patches.axes_m[:, 0], patches.axes_m[:, 1]), axis=1))
        self._columns = np.vstack([patches.points_m.T, patches.sights.T, sizes_m]).astype(np.float32, order="C")

    def nearby(self, camera_T_world: Pose, margin_px: float = 0.0, grazing: bool = False) -> np.ndarray:
        """The rows of the patches in view, or within `margin_px` of it."""
        view = self._view
        projection = (self._matrix @ camera_T_world.matrix).astype(np.float32)
        eye_m = camera_T_world.inverse().position_m.astype(np.float32)
        cosine = VISIBILITY.grazing_cosine if grazing else VISIBILITY.min_view_cosine
        return np.flatnonzero(
            _in_view(self._columns, projection, eye_m, view.fx, view.width, view.height, margin_px, cosine)
        )

    def best(self, rows: np.ndarray, camera_T_world: Pose, cells_px: tuple[int, ...]) -> np.ndarray:
        """Of `rows`, the most promising patch in each cell of a grid on each level. A cell size of 0 skips a level."""
        view = self._view
        projection, eye_m = self._matrix @ camera_T_world.matrix, camera_T_world.inverse().position_m
        return _best_in_cells(self.patches, rows, projection, eye_m, view.width, view.height, np.array(cells_px))

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        """Adds to their matches the doubt that comes of seeing those patches from an unusual side."""
        eye_m = camera_T_world.inverse().position_m
        _widen(matches, rows, eye_m, self.patches.points_m, self.patches.sights)


@kernel
def place(points_m: np.ndarray, axes_m: np.ndarray, row: int, projection: np.ndarray, view_H_texels: np.ndarray) -> int:
    """Fills in the homography from a patch's texels, counted from its centre, to the view. Returns its level or -1."""
    h = view_H_texels
    for i in range(3):
        across, down, centre = 0.0, 0.0, projection[i, 3]
        for j in range(3):
            across += projection[i, j] * axes_m[row, 0, j]
            down += projection[i, j] * axes_m[row, 1, j]
            centre += projection[i, j] * points_m[row, j]
        h[i, 0], h[i, 1], h[i, 2] = across, down, centre
    if not h[2, 2] > 1.1 * PATCH_TEXELS * (abs(h[2, 0]) + abs(h[2, 1])):
        return -1
    xu, xv, yu, yv = texel_steps(h)
    area_px = xu * yv - xv * yu
    # A patch seen from behind has a negative area, and one seen edge-on is a sliver.
    if not (area_px > 0.2 * (xu * xu + xv * xv + yu * yu + yv * yv) and area_px > (0.8 * VISIBILITY.min_texel_px) ** 2):
        return -1
    for level in range(LEVELS):
        if area_px < (VISIBILITY.min_texel_px * (2 << level)) ** 2:
            return level
    return LEVELS - 1 if area_px < VISIBILITY.max_texel_px**2 else -1


@kernel
def texel_steps(h: np.ndarray) -> tuple[float, float, float, float]:
    """At the patch's centre, the change of pixel x with texel u and v, then that of pixel y."""
    scale = 1 / h[2, 2]
    x, y = h[0, 2] * scale, h[1, 2] * scale
    return (
        (h[0, 0] - x * h[2, 0]) * scale,
        (h[0, 1] - x * h[2, 1]) * scale,
        (h[1, 0] - y * h[2, 0]) * scale,
        (h[1, 1] - y * h[2, 1]) * scale,
    )


@kernel
def widen_in_depth(
    matches: np.ndarray, rows: np.ndarray, p: np.ndarray, points_m: np.ndarray, sights: np.ndarray, sigmas: np.ndarray
) -> None:
    """Widens the matches of those rows, whose points are in doubt along their `sights` by `sigmas` of their depth."""
    at, along = np.empty(3), np.empty(3)
    for k, row in enumerate(rows):
        for i in range(3):
            at[i], along[i] = p[i, 3], 0.0
            for j in range(3):
                at[i] += p[i, j] * points_m[row, j]
                along[i] += p[i, j] * sights[row, j] * sigmas[row]
        x, y, match = along[0] - at[0] / at[2] * along[2], along[1] - at[1] / at[2] * along[2], matches[k]
        a, b = match["xx"] * x + match["xy"] * y, match["xy"] * x + match["yy"] * y
        share = 1 / (1 + a * x + b * y)
        match["xx"] -= share * a * a
        match["xy"] -= share * a * b
        match["yy"] -= share * b * b


@kernel
def _widen(matches: np.ndarray, rows: np.ndarray, eye_m: np.ndarray, points_m: np.ndarray, sights: np.ndarray) -> None:
    for k, row in enumerate(rows):
        m, cosine = matches[k], _view_cosine(points_m, sights, row, eye_m)
        variance = (VISIBILITY.relief_texels * (1 - cosine) * (1 << m["level"])) ** 2
        extra = variance * (m["xx"] * m["yy"] - m["xy"] ** 2)
        shrink = 1 / (1 + variance * (m["xx"] + m["yy"] + extra))
        m["xx"], m["xy"], m["yy"] = shrink * (m["xx"] + extra), shrink * m["xy"], shrink * (m["yy"] + extra)


@kernel
def _view_cosine(points_m: np.ndarray, sights: np.ndarray, row: int, eye_m: np.ndarray) -> float:
    along, square = 0.0, 0.0
    for j in range(3):
        offset = points_m[row, j] - eye_m[j]
        along += offset * sights[row, j]
        square += offset * offset
    return along / np.sqrt(square)


@kernel
def _in_view(
    columns: np.ndarray,
    p: np.ndarray,
    eye_m: np.ndarray,
    focal_px: float,
    width: int,
    height: int,
    margin_px: float,
    min_cosine: float,
) -> np.ndarray:
    low, right, bottom = np.float32(-margin_px), np.float32(width + margin_px), np.float32(height + margin_px)
    reach, cosine = np.float32(focal_px / (0.6 * VISIBILITY.min_texel_px)), np.float32(min_cosine)
    seen = np.empty(columns.shape[1], np.bool_)
    for i in range(len(seen)):
        x, y, z = columns[0, i], columns[1, i], columns[2, i]
        u = p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]
        v = p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]
        depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
        x, y, z = x - eye_m[0], y - eye_m[1], z - eye_m[2]
        facing = x * columns[3, i] + y * columns[4, i] + z * columns[5, i] > cosine * np.sqrt(x * x + y * y + z * z)
        inside = (u > low * depth) & (u < right * depth) & (v > low * depth) & (v < bottom * depth)
        seen[i] = facing & inside & (depth < reach * columns[6, i])
    return seen


@kernel
def _best_in_cells(
    patches: Patches,
    rows: np.ndarray,
    projection: np.ndarray,
    eye_m: np.ndarray,
    width: int,
    height: int,
    cells_px: np.ndarray,
) -> np.ndarray:
    first_cell, columns = np.zeros(LEVELS + 1, np.int64), np.zeros(LEVELS, np.int64)
    for level in range(LEVELS):
        cell_px = max(cells_px[level], 8)
        columns[level] = width // cell_px + 1
        first_cell[level + 1] = first_cell[level] + columns[level] * (height // cell_px + 1)
    winners, scores = np.full(first_cell[LEVELS], -1), np.zeros(first_cell[LEVELS])
    h, (points_m, axes_m, sights, qualities, _) = np.empty((3, 3)), patches
    for row in rows:
        level = place(points_m, axes_m, row, projection, h)
        if level < 0 or cells_px[level] == 0:
            continue
        x, y, rim_px = h[0, 2] / h[2, 2], h[1, 2] / h[2, 2], 3 << level
        if not (rim_px < x < width - rim_px and rim_px < y < height - rim_px):
            continue
        score = qualities[row] * (_view_cosine(points_m, sights, row, eye_m) - VISIBILITY.grazing_cosine) ** 4
        cell_px = cells_px[level]
        cell = first_cell[level] + int(y / cell_px) * columns[level] + int(x / cell_px)
        if score > scores[cell]:
            winners[cell], scores[cell] = row, score
    return winners[winners >= 0]
