"""Small flat pieces of wall, each with its texture, and which of them a pose can see."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.pyramid import LEVELS
from capsule_pose_ros.vision.resection import projection_of, widened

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


class Candidates(NamedTuple):
    """Rows of patches, and for each (4, n) its pixel's x and y, its level or -1, and how promising it is."""

    rows: np.ndarray
    placed: np.ndarray
    size_px: tuple[int, int]

    def best(self, cells_px: tuple[int, int, int]) -> np.ndarray:
        """The most promising patch in each cell of a grid on each level. A cell size of 0 skips a level."""
        return _best_in_cells(self.rows, self.placed, *self.size_px, *cells_px)


class PatchIndex:
    """Finds the patches worth matching from a pose."""

    def __init__(self, patches: Patches, view: CameraModel) -> None:
        self._view, self._matrix = view, view.matrix
        self.patches = patches
        # One contiguous row a coordinate lets the test of every patch vectorize.
        sizes_m = np.sqrt(np.linalg.norm(np.cross(patches.axes_m[:, 0], patches.axes_m[:, 1]), axis=1))
        self._columns = np.vstack([patches.points_m.T, patches.sights.T, sizes_m]).astype(np.float32, order="C")

    def nearby(self, camera_T_world: Pose, margin_px: float = 0.0, grazing: bool = False) -> np.ndarray:
        """The rows of the patches in view, or within `margin_px` of it. `grazing` adds those seen from well aside."""
        view, cosine = self._view, VISIBILITY.grazing_cosine if grazing else VISIBILITY.min_view_cosine
        return _in_view(self._columns, self._matrix, camera_T_world.matrix, view.width, view.height, margin_px, cosine)

    def best(self, rows: np.ndarray, camera_T_world: Pose, cells_px: tuple[int, int, int]) -> np.ndarray:
        return self.candidates(rows, camera_T_world).best(cells_px)

    def candidates(self, rows: np.ndarray, camera_T_world: Pose) -> Candidates:
        size_px = self._view.width, self._view.height
        return Candidates(rows, _placed(*self.patches[:4], rows, self._matrix, camera_T_world.matrix), size_px)

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        """Adds to their matches the doubt that comes of seeing those patches from an unusual side."""
        _widen(matches, rows, camera_T_world.matrix, self.patches.points_m, self.patches.sights)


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
    return _level(*texel_steps(h), h[2, 0], h[2, 1], h[2, 2])


@kernel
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
def _widen(
    matches: np.ndarray, rows: np.ndarray, camera_T_world: np.ndarray, points_m: np.ndarray, sights: np.ndarray
) -> None:
    eye_m = _eye_m(camera_T_world)
    for k, row in enumerate(rows):
        m, cosine = matches[k], _view_cosine(points_m, sights, row, eye_m)
        m["xx"], m["xy"], m["yy"] = widened(m, VISIBILITY.relief_texels * (1 - cosine) * (1 << m["level"]))


@kernel
def _eye_m(camera_T_world: np.ndarray) -> np.ndarray:
    eye_m = np.zeros(3)
    for i in range(3):
        for j in range(3):
            eye_m[j] -= camera_T_world[i, j] * camera_T_world[i, 3]
    return eye_m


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
    seen = np.empty(columns.shape[1], np.bool_)
    for i in range(len(seen)):
        x, y, z = columns[0, i] - eye_m[0], columns[1, i] - eye_m[1], columns[2, i] - eye_m[2]
        u, v, depth = _turned(p, x, y, z)
        facing = x * columns[3, i] + y * columns[4, i] + z * columns[5, i] > cosine * np.sqrt(x * x + y * y + z * z)
        inside = (u > low * depth) & (u < right * depth) & (v > low * depth) & (v < bottom * depth)
        seen[i] = facing & inside & (depth < reach * columns[6, i])
    rows, count = np.empty(len(seen), np.int64), np.uint64(0)
    for i in range(len(seen)):
        rows[count] = i
        count += np.uint64(seen[i])
    return rows[:count].copy()


@kernel
def _turned(p: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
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
        a, b, d = c[0, k] - eye_m[0], c[1, k] - eye_m[1], c[2, k] - eye_m[2]
        x, y, depth = _turned(p, a, b, d)
        xu, yu, zu = _turned(p, c[6, k], c[7, k], c[8, k])
        xv, yv, zv = _turned(p, c[9, k], c[10, k], c[11, k])
        near: Any = np.float32(1) / depth
        x, y = x * near, y * near
        steps = (xu - x * zu) * near, (xv - x * zv) * near, (yu - y * zu) * near, (yv - y * zv) * near
        cosine = (a * c[3, k] + b * c[4, k] + d * c[5, k]) / np.sqrt(a * a + b * b + d * d)
        favour = cosine - np.float32(VISIBILITY.grazing_cosine)
        placed[0, k], placed[1, k], placed[2, k] = x, y, np.int32(_level(*steps, zu, zv, depth))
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
