"""Small flat pieces of wall, each with its texture, and which of them a pose can see."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.pyramid import LEVELS
from capsule_pose_ros.vision.resection import projection_of, widened

PATCH_TEXELS = 12
Vector = tuple[float, float, float]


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
        if isinstance(rows, slice):
            return Patches(*(column[rows] for column in self))
        # `take` copies whole rows, several times as fast as indexing does.
        numbers = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
        return Patches(*(column.take(numbers, axis=0) for column in self))

    def joined(self, other: Patches) -> Patches:
        return Patches(*map(np.concatenate, zip(self, other, strict=True)))

    @staticmethod
    def blank(count: int) -> Patches:
        columns = (np.zeros((count, *shape), np.float32) for shape in ((3,), (2, 3), (3,), ()))
        return Patches(*columns, np.zeros((count, PATCH_TEXELS, PATCH_TEXELS), np.int8))  # type: ignore[call-arg]


class Candidates(NamedTuple):
    """Rows of patches, and for each (4, n) its pixel's x and y, its level or -1, and how promising it is.

    `chosen` keeps the answers of `best`.
    """

    rows: np.ndarray
    placed: np.ndarray
    size_px: tuple[int, int]
    chosen: dict[tuple[int, int, int], np.ndarray]

    def best(self, cells_px: tuple[int, int, int]) -> np.ndarray:
        """The most promising patch in each cell of a grid on each level. A cell size of 0 skips a level."""
        if cells_px not in self.chosen:
            self.chosen[cells_px] = _best_in_cells(self.rows, self.placed, *self.size_px, *cells_px)
        return self.chosen[cells_px]


class PatchIndex:
    """Finds the patches worth matching from a pose."""

    def __init__(self, patches: Patches, view: CameraModel) -> None:
        self._view, self._matrix = view, view.matrix
        self.patches = patches
        self._columns = _columns(*patches[:3])

    def nearby(self, camera_T_world: Pose, margin_px: float = 0.0, grazing: bool = False) -> np.ndarray:
        """The rows of the patches in view, or within `margin_px` of it. `grazing` adds those seen from well aside."""
        view, cosine = self._view, VISIBILITY.grazing_cosine if grazing else VISIBILITY.min_view_cosine
        return _in_view(self._columns, self._matrix, camera_T_world.matrix, view.width, view.height, margin_px, cosine)

    def best(self, rows: np.ndarray, camera_T_world: Pose, cells_px: tuple[int, int, int]) -> np.ndarray:
        return self.candidates(rows, camera_T_world).best(cells_px)

    def candidates(self, rows: np.ndarray, camera_T_world: Pose) -> Candidates:
        size_px = self._view.width, self._view.height
        return Candidates(rows, _placed(*self.patches[:4], rows, self._matrix, camera_T_world.matrix), size_px, {})

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        """Adds to their matches the doubt that comes of seeing those patches from an unusual side."""
        _widen(matches, rows, camera_T_world.matrix, self.patches.points_m, self.patches.sights)


@kernel_part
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
    return _level(*texel_steps(h), h[2, 0], h[2, 1], h[2, 2])


@kernel_part
def _level(xu: float, xv: float, yu: float, yv: float, zu: float, zv: float, depth: float) -> int:
    """Given how x, y and the depth change with a texel's u and v."""
    area_px, least_px = xu * yv - xv * yu, VISIBILITY.min_texel_px
    is_ahead = depth > 1.1 * PATCH_TEXELS * (abs(zu) + abs(zv))
    # A patch seen from behind has a negative area, and one seen edge-on is a sliver.
    is_facing = area_px > 0.2 * (xu * xu + xv * xv + yu * yu + yv * yv)
    has_level = (area_px > (0.8 * least_px) ** 2) & (area_px < VISIBILITY.max_texel_px**2)
    level = 0
    for finer in range(LEVELS - 1):
        level += area_px >= (least_px * (2 << finer)) ** 2
    return (level + 1) * (is_ahead & is_facing & has_level) - 1


@kernel_part
def texel_steps(h: np.ndarray) -> tuple[float, float, float, float]:
    """At the patch's centre, the change of pixel x with texel u and v, then that of pixel y."""
    return _steps((h[0, 2], h[1, 2], h[2, 2]), (h[0, 0], h[1, 0], h[2, 0]), (h[0, 1], h[1, 1], h[2, 1]))


@kernel_part
def _steps(centre: Vector, across: Vector, down: Vector) -> tuple[float, float, float, float]:
    """The same, given the columns of the homography."""
    near: Any = np.float32(1) / centre[2]
    x, y = centre[0] * near, centre[1] * near
    xu, xv = (across[0] - x * across[2]) * near, (down[0] - x * down[2]) * near
    return xu, xv, (across[1] - y * across[2]) * near, (down[1] - y * down[2]) * near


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
def _widen(
    matches: np.ndarray, rows: np.ndarray, camera_T_world: np.ndarray, points_m: np.ndarray, sights: np.ndarray
) -> None:
    eye_m = _eye_m(camera_T_world)
    for k, row in enumerate(rows):
        offset_m = points_m[row, 0] - eye_m[0], points_m[row, 1] - eye_m[1], points_m[row, 2] - eye_m[2]
        m, cosine = matches[k], _view_cosine(offset_m, (sights[row, 0], sights[row, 1], sights[row, 2]))
        m["xx"], m["xy"], m["yy"] = widened(m, VISIBILITY.relief_texels * (1 - cosine) * (1 << m["level"]))


@kernel
def _eye_m(camera_T_world: np.ndarray) -> np.ndarray:
    eye_m = np.zeros(3)
    for i in range(3):
        for j in range(3):
            eye_m[j] -= camera_T_world[i, j] * camera_T_world[i, 3]
    return eye_m


@kernel_part
def _view_cosine(offset_m: Vector, sight: Vector) -> float:
    """Of the angle between the way from the camera to a patch and its usual line of sight."""
    x, y, z = offset_m
    return (x * sight[0] + y * sight[1] + z * sight[2]) / np.sqrt(x * x + y * y + z * z)


@kernel
def _columns(points_m: np.ndarray, axes_m: np.ndarray, sights: np.ndarray) -> np.ndarray:
    """(7, n): the points, the sights and the texels' sizes. Contiguous rows let the test of every patch vectorize."""
    columns = np.empty((7, len(points_m)), np.float32)
    for k in range(len(points_m)):
        square = 0.0
        for j in range(3):
            columns[j, k], columns[3 + j, k] = points_m[k, j], sights[k, j]
            square += (axes_m[k, 0, j - 2] * axes_m[k, 1, j - 1] - axes_m[k, 0, j - 1] * axes_m[k, 1, j - 2]) ** 2
        columns[6, k] = np.sqrt(np.sqrt(square))
    return columns


@kernel
def _in_view(
    columns: np.ndarray,
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    width: int,
    height: int,
    margin_px: float,
    min_cosine: float,
) -> np.ndarray:
    p, eye_m = projection_of(matrix, camera_T_world).astype(np.float32), _eye_m(camera_T_world).astype(np.float32)
    low, right, bottom = np.float32(-margin_px), np.float32(width + margin_px), np.float32(height + margin_px)
    reach, cosine = np.float32(matrix[0, 0] / (0.6 * VISIBILITY.min_texel_px)), np.float32(min_cosine)
    count, seen = columns.shape[1], np.zeros((columns.shape[1] + 7) // 8 * 8, np.uint8)
    for i in range(count):
        x, y, z = columns[0, i] - eye_m[0], columns[1, i] - eye_m[1], columns[2, i] - eye_m[2]
        u, v, depth = _turned(p, x, y, z)
        facing = _view_cosine((x, y, z), (columns[3, i], columns[4, i], columns[5, i])) > cosine
        inside = (u > low * depth) & (u < right * depth) & (v > low * depth) & (v < bottom * depth)
        seen[i] = facing & inside & (depth < reach * columns[6, i])
    # Most patches are out of view, so eight at a time are passed over.
    rows, found, eights = np.empty(len(seen), np.int64), np.uint64(0), seen.view(np.uint64)
    for eight in range(len(eights)):
        if eights[eight]:
            for i in range(8):
                rows[found] = 8 * eight + i
                found += np.uint64(seen[8 * eight + i])
    return rows[:found]


@kernel_part
def _turned(p: np.ndarray, x: float, y: float, z: float) -> Vector:
    return (
        p[0, 0] * x + p[0, 1] * y + p[0, 2] * z,
        p[1, 0] * x + p[1, 1] * y + p[1, 2] * z,
        p[2, 0] * x + p[2, 1] * y + p[2, 2] * z,
    )


@kernel
def _placed(
    points_m: np.ndarray,
    axes_m: np.ndarray,
    sights: np.ndarray,
    qualities: np.ndarray,
    rows: np.ndarray,
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
) -> np.ndarray:
    """Does for many patches what `place` does for one. They are gathered first, so that the arithmetic vectorizes."""
    c, placed = np.empty((13, len(rows)), np.float32), np.empty((4, len(rows)), np.float32)
    for k in range(len(rows)):
        row = np.uint64(rows[k])
        for j in range(3):
            c[j, k], c[3 + j, k] = points_m[row, j], sights[row, j]
            c[6 + j, k], c[9 + j, k] = axes_m[row, 0, j], axes_m[row, 1, j]
        c[12, k] = qualities[row]
    p, eye_m = projection_of(matrix, camera_T_world).astype(np.float32), _eye_m(camera_T_world).astype(np.float32)
    for k in range(len(rows)):
        offset_m = c[0, k] - eye_m[0], c[1, k] - eye_m[1], c[2, k] - eye_m[2]
        x, y, depth = centre = _turned(p, *offset_m)
        across, down = _turned(p, c[6, k], c[7, k], c[8, k]), _turned(p, c[9, k], c[10, k], c[11, k])
        level = _level(*_steps(centre, across, down), across[2], down[2], depth)
        favour = _view_cosine(offset_m, (c[3, k], c[4, k], c[5, k])) - np.float32(VISIBILITY.grazing_cosine)
        placed[0, k], placed[1, k], placed[2, k] = x / depth, y / depth, np.int32(level)
        placed[3, k] = c[12, k] * (favour * favour) * (favour * favour)
    return placed


@kernel
def _best_in_cells(rows: np.ndarray, placed: np.ndarray, width: int, height: int, *cells_px: int) -> np.ndarray:
    # One table serves all levels. Its first cell takes the patches that have none.
    side_px = min([cell_px for cell_px in cells_px if cell_px])
    columns = width // side_px + 1
    per_level = columns * (height // side_px + 1)
    cells = np.zeros(len(rows), np.uint32)
    for level in range(LEVELS):
        if cells_px[level]:
            per_px, rim_px = np.float32(1 / cells_px[level]), np.float32(3 << level)
            right, bottom, first = np.float32(width - rim_px), np.float32(height - rim_px), 1 + level * per_level
            for k in range(len(rows)):
                x, y = placed[0, k], placed[1, k]
                cell = np.floor(y * per_px) * np.float32(columns) + np.floor(x * per_px) + np.float32(first)
                inside = (placed[2, k] == level) & (x > rim_px) & (x < right) & (y > rim_px) & (y < bottom)
                cells[k] += np.int32(cell if inside else np.float32(0))
    winners, scores = np.full(1 + LEVELS * per_level, -1), np.zeros(1 + LEVELS * per_level, np.float32)
    scores[0] = np.inf
    for k, cell in enumerate(cells):
        if placed[3, k] > scores[cell]:
            winners[cell], scores[cell] = rows[k], placed[3, k]
    return winners[winners >= 0]
