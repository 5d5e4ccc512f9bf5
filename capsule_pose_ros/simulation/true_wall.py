"""The simulated wall as ground truth: its depth in a view, its distance from any point, and samples of it."""

from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.simulation.kernels import rasterize
from capsule_pose_ros.simulation.renderer import covering_pinhole
from capsule_pose_ros.simulation.stomach import Stomach
from capsule_pose_ros.vision.view import pixel_grid, unproject

NEAREST_TRIANGLES = 8
# Pixels whose depths differ by more than this share lie on both sides of a fold's edge, and are not blended.
EDGE_SHARE = 0.03


class TrueWall:
    """The very triangles that are rendered at `time_s`, or those of the wall at rest. All lengths are in the world."""

    def __init__(self, stomach: Stomach, time_s: float | None = None) -> None:
        self._grid_m = grid_m = stomach.wall_m if time_s is None else stomach.wall_at_m(time_s)
        a, b, c, d = grid_m[:-1, :-1], grid_m[1:, :-1], grid_m[:-1, 1:], grid_m[1:, 1:]
        triangles_m = np.stack([np.stack([a, b, c], axis=2), np.stack([d, c, b], axis=2)]).reshape(-1, 3, 3)
        crosses = np.cross(triangles_m[:, 1] - triangles_m[:, 0], triangles_m[:, 2] - triangles_m[:, 0])
        areas_m2 = np.linalg.norm(crosses, axis=1) / 2
        # The end rings are single points.
        kept = areas_m2 > 1e-12
        self._triangles_m, self._normals, self._areas_m2 = triangles_m[kept], unit(crosses[kept]), areas_m2[kept]
        self.area_m2 = float(self._areas_m2.sum())
        self._rays: dict[CameraModel, np.ndarray] = {}

    def samples(self, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Points (count, 3) that each stand for the same area, and the wall's inward normals there."""
        rng = np.random.default_rng(seed)
        rows = rng.choice(len(self._areas_m2), count, p=self._areas_m2 / self.area_m2)
        return np.einsum("nk,nki->ni", rng.dirichlet(np.ones(3), count), self._triangles_m[rows]), self._normals[rows]

    def distances_m(self, points_m: np.ndarray) -> np.ndarray:
        """From points (n, 3) to the wall; negative outside the stomach."""
        rows = self._tree.query(points_m, NEAREST_TRIANGLES)[1]
        corners_m, normals = self._triangles_m[rows], self._normals[rows]
        edges_m, offsets_m = np.roll(corners_m, -1, axis=2) - corners_m, points_m[:, None, None] - corners_m
        along = np.clip((offsets_m * edges_m).sum(axis=3) / (edges_m**2).sum(axis=3), 0, 1)
        to_edges_m = np.linalg.norm(offsets_m - along[..., None] * edges_m, axis=3).min(axis=2)
        heights_m = (offsets_m[:, :, 0] * normals).sum(axis=2)
        is_above = ((np.cross(edges_m, offsets_m) * normals[:, :, None]).sum(axis=3) >= 0).all(axis=2)
        distances_m = np.copysign(np.where(is_above, heights_m, to_edges_m), heights_m)
        return distances_m[np.arange(len(rows)), np.abs(distances_m).argmin(axis=1)]

    def depth_m(self, camera: CameraModel, world_T_camera: Pose) -> np.ndarray:
        """(height, width): z in the optical frame for each pixel of `camera`, and infinity where there is no wall."""
        pinhole, nearness = self._draw(camera, world_T_camera)
        pixels = (self._rays[camera] * pinhole[:2] + pinhole[2:]).astype(np.float32)
        blended = ndimage.map_coordinates(nearness, [pixels[..., 1], pixels[..., 0]], order=1)
        nearest = cv2.remap(nearness, pixels[..., 0], pixels[..., 1], cv2.INTER_NEAREST)
        with np.errstate(divide="ignore"):
            return 1 / np.where(np.abs(blended - nearest) < EDGE_SHARE * nearest, blended, nearest)

    def sees(self, camera: CameraModel, world_T_camera: Pose, points_m: np.ndarray) -> np.ndarray:
        """Which points (n, 3) of the wall lie in the camera's picture, with no other wall in front of them."""
        pinhole, nearness = self._draw(camera, world_T_camera)
        local_m = world_T_camera.inverse().apply(points_m)
        local_m[local_m[:, 2] <= 0] = np.nan
        pixels, drawn = camera.project(local_m), local_m[:, :2] / local_m[:, 2:] * pinhole[:2] + pinhole[2:]
        seen = ((pixels > -0.5) & (pixels < np.subtract((camera.width, camera.height), 0.5))).all(axis=1)
        seen &= ((drawn >= 0) & (drawn < nearness.shape[::-1])).all(axis=1)
        # The farthest of the four pixels around a point.
        farthest = cv2.erode(nearness, np.ones((2, 2), np.uint8), anchor=(0, 0))
        seen[seen] = farthest[tuple(drawn[seen].astype(int).T[::-1])] * local_m[seen, 2] < 1.01
        return seen

    def _draw(self, camera: CameraModel, world_T_camera: Pose) -> tuple[np.ndarray, np.ndarray]:
        """A pinhole view that covers the camera's, and the inverse depth in it."""
        if camera not in self._rays:
            self._rays[camera] = unproject(camera, pixel_grid(camera.width, camera.height))
        pinhole, shape = covering_pinhole(camera, self._rays[camera], 2)
        hits, rotation = np.empty(shape, np.float32), np.array(world_T_camera.rotation, float, order="C")
        rasterize(self._grid_m, rotation, np.array(world_T_camera.position_m, float), pinhole, hits)
        return pinhole, hits[..., 0].copy()

    @cached_property
    def _tree(self) -> KDTree:
        # Split at midpoints, the tree answers for points far from the wall many times faster.
        return KDTree(self._triangles_m.mean(axis=1), compact_nodes=False, balanced_tree=False)
