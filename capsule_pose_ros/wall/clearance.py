"""The distance from the camera to the wall, or no answer where unmapped wall may be nearer.

The mesh is open. Its generalized winding number (Jacobson et al., 2013) is 1 well inside the lumen and 0 outside, and
passes 1/2 on a film across each opening. Unmapped wall may begin anywhere at that film.
"""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.wall.surface import Surface, level_surface, sum_rows


@dataclass(frozen=True)
class ClearanceSettings:
    # The winding number is found on a grid with this step, as a share of the depth, and with at most so many nodes.
    cell_share: float = 1 / 8
    max_nodes: int = 60_000
    # Within so many cells of the mesh, the grid cannot tell a film from the wall.
    blind_cells: float = 0.8
    # Past the mesh's rim the wall goes on, at about the rim's level. The camera may be this much nearer to that level.
    rim_share: float = 0.95


CLEARANCE = ClearanceSettings()


class Clearance:
    """`openings` is the film across the mesh's openings, which stands for the wall that the map lacks."""

    def __init__(self, surface: Surface) -> None:
        self.surface = self.openings = surface
        if not len(surface):
            return
        size_m = np.ptp(surface.vertices_m, axis=0).astype(float)
        self._cell_m = cell_m = max(
            CLEARANCE.cell_share * surface.depth_m, np.cbrt(size_m.prod() / CLEARANCE.max_nodes)
        )
        self._low_m = surface.vertices_m.min(axis=0) - 1.5 * cell_m
        self._inside = np.empty((size_m / cell_m + 4.5).astype(int), np.float32)
        _winding_numbers(_dipoles(surface, self._low_m, cell_m, self._inside.shape), self._inside)
        self._inside -= 0.5
        hull = level_surface(self._inside, self._low_m, cell_m, surface.depth_m)
        blind_m = CLEARANCE.blind_cells * cell_m
        self.openings = hull.select(np.isinf(surface.tree.query(hull.vertices_m, distance_upper_bound=blind_m)[0]))
        # These are built on first use, which must not fall to a live frame.
        self._rim, self._normals, self._opening_tree = surface.rim, surface.normals, self.openings.tree

    def at(self, world_T_camera: Pose) -> float:
        """Metres from the optical centre to the nearest vertex, or NaN."""
        if not len(self.surface):
            return np.nan
        position_m = self.surface.in_map(world_T_camera).position_m
        distance_m, row = self.surface.tree.query(position_m)
        height_m = (position_m - self.surface.vertices_m[row]) @ self._normals[row]
        is_known = (
            height_m > (CLEARANCE.rim_share * distance_m if self._rim[row] else 0)
            and (distance_m < 2 * self._cell_m or self._encloses(position_m))
            and np.isinf(self._opening_tree.query(position_m, distance_upper_bound=distance_m)[0])
        )
        return float(distance_m) if is_known else np.nan

    def _encloses(self, position_m: np.ndarray) -> bool:
        """The grid's outermost nodes lie outside."""
        node = np.rint((position_m - self._low_m) / self._cell_m).clip(0, np.subtract(self._inside.shape, 1))
        return bool(self._inside[tuple(node.astype(int))] > 0)


def open_area_m2(surface: Surface, openings: Surface) -> float:
    """The least area that would close the mesh. A flat piece of wall has no film, and needs its own area again."""
    return float(max(openings.areas_m2.sum(), np.linalg.norm(surface.area_vectors_m2.sum(axis=0))))


def _dipoles(surface: Surface, low_m: np.ndarray, cell_m: float, shape: tuple[int, ...]) -> np.ndarray:
    """(6, n): the centre and the area vector of the wall in each cell that has some, in cells."""
    places, areas = (surface.vertices_m - low_m) / cell_m, surface.areas_m2 + 1e-30
    cells, groups = np.unique(np.ravel_multi_index(tuple(places.T.astype(int)), shape), return_inverse=True)
    centres = sum_rows(groups, places * areas[:, None], len(cells)) / np.bincount(groups, areas)[:, None]
    vectors = sum_rows(groups, surface.area_vectors_m2, len(cells)) / cell_m**2
    return np.vstack([centres.T, vectors.T]).astype(np.float32, order="C")


@kernel
def _winding_numbers(dipoles: np.ndarray, out: np.ndarray) -> None:
    """The solid angle of the wall from each node, over that of a sphere. A dipole is softened to about its own size."""
    for i, j, k in np.ndindex(out.shape):
        total = np.float32(0)
        for n in range(dipoles.shape[1]):
            x, y, z = np.float32(i) - dipoles[0, n], np.float32(j) - dipoles[1, n], np.float32(k) - dipoles[2, n]
            square = x * x + y * y + z * z + np.float32(0.1)
            total += (x * dipoles[3, n] + y * dipoles[4, n] + z * dipoles[5, n]) / (square * np.sqrt(square))
        out[i, j, k] = total / (4 * np.pi)
