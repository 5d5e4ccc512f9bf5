"""Training examples for the recognizer: keyframes and their wall points, seen from viewpoints never recorded."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.depth import wall_points
from capsule_pose_ros.runtime.progress import in_parallel
from capsule_pose_ros.tracking.recognition import CELL_PX, INVERSE_WARP, input_view, network_input
from capsule_pose_ros.training.recognizer_settings import EXAMPLES
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays


class RegionExamples:
    def __init__(self, reconstruction: Reconstruction, pyramids: np.ndarray) -> None:
        view, keyframes, grid = reconstruction.view, np.flatnonzero(reconstruction.pinned), EXAMPLES.grid
        steps_px = np.array([view.width - 1, view.height - 1]) / (grid - 1)
        rays = pixel_rays(view, pixel_grid(grid, grid) * steps_px).reshape(-1, 3)

        def wall_m(number: int) -> np.ndarray:
            pose, seen_m = (
                reconstruction.keyframes.poses.pose(keyframes[number]),
                reconstruction.points_in(keyframes[number]),
            )
            return wall_points(pose, seen_m[:: len(seen_m) // EXAMPLES.max_anchors + 1], rays).reshape(grid, grid, 3)

        self.points_m = np.array(in_parallel(wall_m, len(keyframes), "Interpolating depth"), np.float32)
        self._pyramids = [pyramids[keyframe] for keyframe in keyframes]
        self._view, self._input = view, input_view(view)
        self._cells = self._input.width // CELL_PX, self._input.height // CELL_PX
        self._grid_H_view = np.diag([*1 / steps_px, 1.0])
        self._random = np.random.default_rng(0)
        self._grains = self._random.standard_normal((64, self._input.height, self._input.width), np.float32)

    def batch(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Images (size, 2, height, width), and each cell's world point (size x cells, 3): NaN where it shows none."""
        random, sides = self._random, (self._input.width, self._input.height)
        images = np.empty((size, 2, *sides[::-1]), np.float32)
        points_m = np.empty((size, *self._cells[::-1], 3), np.float32)
        zooms = np.exp(random.normal(EXAMPLES.mean_log_zoom, EXAMPLES.log_zoom, size))
        view_H_ray = self._view.matrix @ self._viewpoints(zooms)
        to_view = view_H_ray @ np.linalg.inv(self._input.matrix)
        to_grid = self._grid_H_view @ view_H_ray @ np.linalg.inv(self._input.resized(*self._cells).matrix)
        gains = np.exp(random.normal(0, EXAMPLES.log_gain, (size, 2, 1, 1))).astype(np.float32)
        crops = (random.random((size, 2)) < EXAMPLES.cropped_share) * random.uniform(0, 0.25, (size, 2)) * sides
        for i, row in enumerate(random.integers(len(self._pyramids), size=size)):
            # From nearer, the wall's finer detail would fall on the network's usual levels.
            images[i] = gains[i] * network_input(self._pyramids[row], to_view[i], sides, int(zooms[i] < 2**0.5))
            images[i, 0] += random.uniform(0, EXAMPLES.max_grain) * self._grains[random.integers(len(self._grains))]
            points_m[i] = cv2.warpPerspective(
                self.points_m[row], to_grid[i], self._cells, flags=INVERSE_WARP, borderValue=(np.nan,) * 3
            )
            _crop(images[i].transpose(1, 2, 0), crops[i].astype(int), 0.0)
            _crop(points_m[i], (crops[i] / CELL_PX).round().astype(int), np.nan)
        return images, points_m.reshape(-1, 3)

    def _viewpoints(self, zooms: np.ndarray) -> np.ndarray:
        """Homographies from new rays to recorded ones: any roll, and some slant, stretch, shift and tilt."""
        random, size, reach = self._random, len(zooms), self._input.cx / self._input.fx
        shape = np.tile(np.eye(3), (size, 1, 1))
        stretches = np.exp(random.normal(0, EXAMPLES.stretch, size))
        shape[:, 0, 0], shape[:, 1, 1] = stretches / zooms, 1 / stretches / zooms
        shape[:, 2, :2] = random.normal(0, EXAMPLES.slant, (size, 2)) * np.minimum(zooms, 1)[:, None]
        # A nearer view may look at any part of the frame, and a narrow camera must keep most of it.
        tilts = random.normal(0, reach * (EXAMPLES.tilt + 0.35 * (1 - 1 / zooms).clip(min=0))[:, None], (size, 2))
        rolls = random.uniform(-np.pi, np.pi, (2, size, 1))
        outer = Rotation.from_euler("zyx", np.column_stack([rolls[0], tilts])).as_matrix()
        return outer @ shape @ Rotation.from_euler("z", rolls[1]).as_matrix()


def _crop(image: np.ndarray, margins: np.ndarray, fill: float) -> None:
    (height, width), (across, down) = image.shape[:2], margins
    image[:down] = image[height - down :] = image[:, :across] = image[:, width - across :] = fill
