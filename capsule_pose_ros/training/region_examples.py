"""Training examples for the region network: frames and their wall points, seen from viewpoints never recorded."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.recognition import CELL_PX, INPUT_GAIN, input_channels, input_view
from capsule_pose_ros.localization.texture import Texture
from capsule_pose_ros.localization.view import pixel_grid, pixel_rays
from capsule_pose_ros.mapping.bundle import PINNING_SIGHTINGS
from capsule_pose_ros.mapping.footage import Footage, in_parallel
from capsule_pose_ros.mapping.relief import local_planes
from capsule_pose_ros.mapping.survey import Survey

# A frame's wall points are kept on a grid of this many a side.
GRID = 14
MAX_ANCHORS = 200
# The deviations of the random changes of viewpoint and of contrast.
TILT = 0.12
SLANT = 0.15
STRETCH = 0.08
LOG_ZOOM = 0.17
LOG_GAIN = 0.2
MAX_GRAIN = 0.25
# On each axis, this share of the examples is cropped, as a camera with a narrower field would crop it.
CROPPED_SHARE = 0.12
INVERSE_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class RegionExamples:
    def __init__(self, footage: Footage, survey: Survey) -> None:
        view = footage.view
        frames = np.flatnonzero(np.bincount(survey.sightings.frames, minlength=len(footage)) >= PINNING_SIGHTINGS)
        steps_px = np.array([view.width - 1, view.height - 1]) / (GRID - 1)
        rays = pixel_rays(view, pixel_grid(GRID, GRID) * steps_px).reshape(-1, 3)

        def example(number: int) -> tuple[np.ndarray, np.ndarray]:
            frame = frames[number]
            camera_T_world, rows = Pose.from_matrix(survey.poses[frame]), survey.sightings.of_frame(frame).points
            anchors_m = camera_T_world.apply(survey.patches.points_m[rows[:: len(rows) // MAX_ANCHORS + 1]])
            points_m = rays / (local_planes(anchors_m, rays) * rays).sum(axis=1, keepdims=True)
            channels = input_channels(Texture(footage.details[frame], footage.shadings[frame]))
            return (channels + 128.5).astype(np.uint8), camera_T_world.inverse().apply(points_m).reshape(GRID, GRID, 3)

        self._images, points_m = zip(*in_parallel(example, len(frames)), strict=True)
        self.points_m = np.array(points_m, np.float32)
        self._input = input_view(view)
        self._image_H_ray = np.diag([0.5, 0.5, 1.0]) @ view.matrix
        self._grid_H_ray = np.diag([*1 / steps_px, 1.0]) @ view.matrix
        self._ray_H_input = np.linalg.inv(self._input.matrix)
        self._ray_H_cell = np.linalg.inv(self._input.resized(*self._cells).matrix)
        self._random = np.random.default_rng(0)
        self._grains = self._random.standard_normal((64, self._input.height, self._input.width), np.float32)

    @property
    def _cells(self) -> tuple[int, int]:
        return self._input.width // CELL_PX, self._input.height // CELL_PX

    def batch(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Images (size, height, width, 3), and each cell's world point (size x cells, 3): NaN where it shows none."""
        random, sides = self._random, (self._input.width, self._input.height)
        images = np.empty((size, *sides[::-1], 3), np.float32)
        points_m = np.empty((size, *self._cells[::-1], 3), np.float32)
        gains = INPUT_GAIN * np.exp(random.normal(0, LOG_GAIN, (size, 3)))
        crops = (random.random((size, 2)) < CROPPED_SHARE) * random.uniform(0, 0.25, (size, 2)) * sides
        for i, (row, seen) in enumerate(
            zip(random.integers(len(self._images), size=size), self._viewpoints(size), strict=True)
        ):
            to_image, to_grid = self._image_H_ray @ seen @ self._ray_H_input, self._grid_H_ray @ seen @ self._ray_H_cell
            image = cv2.warpPerspective(self._images[row], to_image, sides, flags=INVERSE_WARP, borderValue=(128,) * 3)
            cv2.transform(image.astype(np.float32), np.column_stack([np.diag(gains[i]), -128 * gains[i]]), images[i])
            images[i, :, :, 0] += random.uniform(0, MAX_GRAIN) * self._grains[random.integers(len(self._grains))]
            points_m[i] = cv2.warpPerspective(
                self.points_m[row], to_grid, self._cells, flags=INVERSE_WARP, borderValue=(np.nan,) * 3
            )
            _crop(images[i], crops[i].astype(int), 0.0)
            _crop(points_m[i], (crops[i] / CELL_PX).round().astype(int), np.nan)
        return images, points_m.reshape(-1, 3)

    def _viewpoints(self, size: int) -> np.ndarray:
        """Homographies from new rays to recorded ones: any roll, and some tilt, slant, stretch and zoom."""
        random = self._random
        shape = np.tile(np.eye(3), (size, 1, 1))
        shape[:, :2, :2] += random.normal(0, STRETCH, (size, 2, 2))
        shape[:, :2] *= np.exp(random.normal(-LOG_ZOOM / 3, LOG_ZOOM, (size, 1, 1)))
        shape[:, 2, :2] = random.normal(0, SLANT, (size, 2))
        # Tilts scale with the field of view, so that a narrow camera keeps most of its frame.
        tilts = random.normal(0, TILT * self._input.cx / self._input.fx, (size, 2))
        return (
            Rotation.from_euler("zyx", np.column_stack([random.uniform(-np.pi, np.pi, size), tilts])).as_matrix()
            @ shape
        )


def _crop(image: np.ndarray, margins: np.ndarray, fill: float) -> None:
    (height, width), (across, down) = image.shape[:2], margins
    image[:down] = image[height - down :] = image[:, :across] = image[:, width - across :] = fill
