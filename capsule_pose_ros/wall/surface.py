"""The wall as a triangle mesh: the zero level of the landmarks' signed distance, open where there are none."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches
from capsule_pose_ros.wall.colours import texture_colours
from capsule_pose_ros.wall.marching import march
from capsule_pose_ros.wall.surfels import STRAYS, Surfels, fit_neighbours


@dataclass(frozen=True)
class SurfaceSettings:
    # The grid's step as a share of the depth: 1 mm in a stomach, whose folds are 4 mm wide.
    step_share: float = 1 / 32
    # The step grows for a scene that would need more nodes. Each takes about 12 bytes.
    max_nodes: int = 16_000_000
    # A surfel speaks for the wall within so many of its texels, or spreads of its neighbours.
    reach_texels: float = 8.0
    reach_spreads: float = 2.2
    # That is at least so many steps, to reach every corner of its cell, and at most this share of the depth.
    min_reach_steps: float = 2.5
    max_reach_share: float = 0.35
    # A vertex takes its colour from so many surfels, and must be borne out by them.
    neighbours: int = 4
    # The nearest must cover it with its patch, or lie within so many of the map's usual spreads, but between these
    # shares of the depth. Farther out is a guess.
    gap_spreads: float = 0.85
    gap_shares: tuple[float, float] = (0.09, 0.18)
    # Their centroid must lie within this share of that, or else the vertex is beyond the edge of what was seen.
    centroid_share: float = 0.8
    # A detached piece is a cluster of strays if it is narrower than this share of the depth, or if the other pieces
    # fill this share of its sky, so that it floats in the lumen.
    min_piece_share: float = 0.3
    max_sky_share: float = 0.8


SURFACE = SurfaceSettings()


@dataclass(frozen=True, eq=False)
class Surface:
    """`vertices_m` (n, 3) lie about `step_m` apart. `faces` (m, 3) run counter-clockwise as seen from the lumen.

    `depth_m` is the camera's usual distance to the wall. The mesh is in the map's frame, which is the model's world
    but for the `labels`.
    """

    vertices_m: np.ndarray
    faces: np.ndarray
    colours_rgb: np.ndarray
    step_m: float
    depth_m: float
    labels: LabelCorrection | None = None

    @cached_property
    def area_vectors_m2(self) -> np.ndarray:
        """(n, 3): a third of each face's area goes to each of its vertices, along its normal."""
        first, second, third = (self.vertices_m[corner] for corner in self.faces.T)
        return sum_rows(self.faces.ravel(), np.cross(second - first, third - first).repeat(3, 0) / 6, len(self))

    @cached_property
    def areas_m2(self) -> np.ndarray:
        return np.linalg.norm(self.area_vectors_m2, axis=1)

    @cached_property
    def normals(self) -> np.ndarray:
        """(n, 3), into the lumen."""
        return unit(self.area_vectors_m2).astype(np.float32)

    @cached_property
    def rim(self) -> np.ndarray:
        """For each vertex, whether the mesh ends there. Elsewhere, each neighbour comes once before and once after."""
        turns = np.roll(self.faces, 1, axis=1) - np.roll(self.faces, -1, axis=1)
        return np.bincount(self.faces.ravel(), turns.ravel(), len(self)) != 0

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.vertices_m, balanced_tree=False)

    def __len__(self) -> int:
        return len(self.vertices_m)

    def in_map(self, world_T_camera: Pose) -> Pose:
        """A published pose, with the label field taken out again."""
        return world_T_camera @ self.labels.at(world_T_camera.inverse())[0] if self.labels else world_T_camera

    def select(self, kept: np.ndarray) -> Surface:
        """The faces whose vertices are all in the mask `kept`."""
        # Indexing rows by a mask would hold Python's lock throughout.
        faces = self.faces.compress(kept[self.faces].all(axis=1), 0)
        used = np.bincount(faces.ravel(), minlength=len(self)) > 0
        faces = (np.cumsum(used, dtype=np.int32) - 1)[faces]
        vertices_m, colours_rgb = self.vertices_m.compress(used, 0), self.colours_rgb.compress(used, 0)
        return replace(self, vertices_m=vertices_m, faces=faces, colours_rgb=colours_rgb)

    def pieces(self) -> np.ndarray:
        """For each vertex, the number of the connected piece that it lies on."""
        ends = self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()
        return connected_components(coo_array((np.ones(len(ends[0])), ends), (len(self),) * 2), directed=False)[1]


def model_surface(model: Model, step_share: float = SURFACE.step_share) -> Surface:
    if not isinstance(model, MapModel):
        raise InputError(f"{model.folder} is a `posenet` model, which holds no wall. Give a `map` model.")
    arrays = model.arrays
    surface = build_surface(Map.from_arrays(arrays).patches, model.settings.depth_m, step_share, arrays.colours_rgb)
    field = LabelField(*(getattr(arrays, name) for name in LabelField._fields))
    return replace(surface, labels=LabelCorrection(field) if len(field.bump_steps) else None)


def build_surface(
    patches: Patches, depth_m: float, step_share: float = SURFACE.step_share, colours_rgb: np.ndarray | None = None
) -> Surface:
    """Without a colour for each patch, the wall shows their texture in one tint."""
    if colours_rgb is None or not len(colours_rgb):
        colours_rgb = texture_colours(patches)
    return mesh_surfels(Surfels.of(patches, colours_rgb), depth_m, step_share)


def mesh_surfels(surfels: Surfels, depth_m: float, step_share: float = SURFACE.step_share) -> Surface:
    """It has no faces if the surfels are too few or too scattered to show a wall."""
    fitted = fit_neighbours(surfels, depth_m) if len(surfels.points_m) > STRAYS.neighbours else None
    if not fitted or len(fitted.weights) < SURFACE.neighbours:
        return level_surface(np.zeros((2, 2, 2)), np.zeros(3), step_share * depth_m, depth_m)
    surfels, weights, spreads_m, curvatures = fitted
    longest_m = SURFACE.max_reach_share * depth_m
    low_m, size_m = surfels.points_m.min(axis=0) - longest_m, np.ptp(surfels.points_m, axis=0) + 2 * longest_m
    step_m = max(step_share * depth_m, float(np.cbrt(size_m.prod(dtype=float) / SURFACE.max_nodes)))
    reaches_m = np.maximum(SURFACE.reach_texels * surfels.texels_m, SURFACE.reach_spreads * spreads_m)
    reaches_m = np.maximum(np.minimum(reaches_m, longest_m), SURFACE.min_reach_steps * step_m)

    sums, totals = np.zeros((2, *(size_m / step_m + 2).astype(int)), np.float32)
    places = (surfels.points_m - low_m) / step_m
    columns = np.column_stack([places, surfels.normals, reaches_m / step_m, weights, curvatures * step_m])
    _splat(columns.astype(np.float32), sums, totals)
    known = totals > 0
    surface = level_surface(np.divide(sums, totals, sums, where=known), low_m, step_m, depth_m, known)
    gap_m = float(np.clip(SURFACE.gap_spreads * np.median(spreads_m), *np.multiply(SURFACE.gap_shares, depth_m)))
    return _without_islands(_borne_out(surface, surfels, gap_m))


def _borne_out(surface: Surface, surfels: Surfels, gap_m: float) -> Surface:
    """The part that lies among the surfels, in their colours."""
    apart_m, rows = KDTree(surfels.points_m, balanced_tree=False).query(surface.vertices_m, SURFACE.neighbours)
    shares = 1 / (apart_m + surface.step_m / 4) ** 2
    colours_rgb = np.einsum("nk,nkj->nj", shares / shares.sum(axis=1, keepdims=True), surfels.colours_rgb[rows])
    gaps_m = np.maximum(gap_m, PATCH_TEXELS / 2 * surfels.texels_m[rows])
    off_centre_m = np.linalg.norm(surfels.points_m[rows].mean(axis=1) - surface.vertices_m, axis=1)
    kept = (apart_m < gaps_m).any(axis=1) & (off_centre_m < SURFACE.centroid_share * gaps_m.max(axis=1))
    return replace(surface, colours_rgb=colours_rgb.round().astype(np.uint8)).select(kept)


def _without_islands(surface: Surface) -> Surface:
    """Drops the pieces that are tiny, or that float in the lumen with wall all around them."""
    pieces = surface.pieces()
    kept = np.bincount(pieces, surface.areas_m2) > (SURFACE.min_piece_share * surface.depth_m) ** 2
    for piece in np.flatnonzero(kept):
        others = pieces != piece
        offsets_m = surface.vertices_m[~others].mean(axis=0) - surface.vertices_m[others]
        falloffs = np.linalg.norm(offsets_m, axis=1, keepdims=True) ** -3
        solid_angle = (offsets_m * falloffs * surface.area_vectors_m2[others]).sum()
        kept[piece] = solid_angle < SURFACE.max_sky_share * 4 * np.pi
    return surface.select(kept[pieces])


def level_surface(
    values: np.ndarray, low_m: np.ndarray, step_m: float, depth_m: float, known: np.ndarray | None = None
) -> Surface:
    """Where a grid's `values` cross 0, facing the positive side, in the cells whose corners are all `known`."""
    cells = np.ones(values.shape, bool) if known is None else known.copy()
    # scikit-image looks a cell up by its highest corner.
    cells[1:] &= cells[:-1]
    cells[:, 1:] &= cells[:, :-1]
    cells[:, :, 1:] &= cells[:, :, :-1]
    vertices, faces = march(values, cells)
    vertices_m = (low_m + step_m * vertices).astype(np.float32)
    return Surface(vertices_m, faces, np.zeros(vertices.shape, np.uint8), step_m, depth_m)


def sum_rows(groups: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """(count, 3): the sum of the `rows` (n, 3) in each group."""
    return np.column_stack([np.bincount(groups, column, count) for column in rows.T]).astype(float)


@kernel
def _splat(surfels: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> None:
    """Adds each node's height over the surfels near it. A row: point, normal, reach, weight, curvature; in steps."""
    for row in range(len(surfels)):
        x, y, z, nx, ny, nz, reach, weight, curvature = surfels[row]
        for i in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, sums.shape[0])):
            for j in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, sums.shape[1])):
                across = (i - x) ** 2 + (j - y) ** 2
                if across >= reach * reach:
                    continue
                half = np.sqrt(reach * reach - across)
                for k in range(max(int(z - half) + 1, 0), min(int(z + half) + 1, sums.shape[2])):
                    square = across + (k - z) ** 2
                    share = weight * ((1 - square / (reach * reach)) / (square + 0.5)) ** 2
                    height = (i - x) * nx + (j - y) * ny + (k - z) * nz
                    sums[i, j, k] += share * (height + curvature / 2 * (square - height * height))
                    totals[i, j, k] += share
