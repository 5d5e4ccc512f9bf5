"""Takes the lens out of an image: everything downstream sees a plain pinhole view."""

from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel

# The working view has about this many pixels, whatever the camera. It sets the cost of a frame.
VIEW_PIXELS = 240 * 240
# A pinhole view spends most of its pixels on the rim beyond this angle from the axis. On real video of a wide lens,
# 62 degrees did no better near the mapped views, and worse away from them.
MAX_HALF_FIELD_RAD = np.radians(52.0)


def working_view(camera: CameraModel) -> CameraModel:
    """The pinhole view with square pixels that covers what `camera` sees along its two axes."""
    slopes = np.tan(np.linspace(0.0, MAX_HALF_FIELD_RAD, 200))
    reach = []
    for direction in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        rays = np.column_stack([np.outer(slopes, direction), np.ones(len(slopes))])
        reach.append(max(slopes[np.logical_and.accumulate(sees(camera, rays))].max(initial=0.0), 0.05))
    left, right, top, bottom = reach
    focal_px = min(float(np.sqrt(VIEW_PIXELS / ((left + right) * (top + bottom)))), camera.fx, camera.fy)
    width, height = (16 * max(round(span * focal_px / 16), 4) for span in (left + right, top + bottom))
    cx, cy = (width - 1) * left / (left + right), (height - 1) * top / (top + bottom)
    return CameraModel(width, height, focal_px, focal_px, float(cx), float(cy), name=camera.name)


def pixel_rays(view: CameraModel, pixels: np.ndarray) -> np.ndarray:
    """The rays (..., 3), with z = 1, through `pixels` (..., 2) of a pinhole view."""
    slopes = (pixels - (view.cx, view.cy)) / (view.fx, view.fy)
    return np.concatenate([slopes, np.ones_like(slopes[..., :1])], axis=-1)


def pixel_grid(width: int, height: int) -> np.ndarray:
    """(height, width, 2): each pixel's own x and y."""
    return np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).astype(float)


def unproject(camera: CameraModel, pixels: np.ndarray) -> np.ndarray:
    """The slopes x/z and y/z (..., 2) of the rays through `pixels` (..., 2) of any lens."""
    # OpenCV would ignore the skew of a camera matrix.
    distorted = camera.normalized(pixels)
    flat, distortion = distorted.reshape(-1, 1, 2), np.array(camera.distortion)
    if camera.distortion_model == "equidistant":
        return cv2.fisheye.undistortPoints(flat, np.eye(3), distortion).reshape(pixels.shape)
    slopes = cv2.undistortPoints(flat, np.eye(3), distortion).reshape(pixels.shape)
    # OpenCV stops after five iterations, short of convergence in the corners.
    for _ in range(6):
        slopes += distorted - camera.normalized(camera.project(np.insert(slopes, 2, 1.0, axis=-1)))
    return slopes


def poselib_camera(view: CameraModel) -> dict[str, object]:
    """A pinhole view, as PoseLib takes it."""
    return {
        "model": "PINHOLE",
        "width": view.width,
        "height": view.height,
        "params": [view.fx, view.fy, view.cx, view.cy],
    }


class Taps(NamedTuple):
    """For each pixel of a view: 1 if the image `shows` it, and which four of its pixels lie around it.

    `starts` is the flat index of the upper left one, and `shares` (2, ...) the way across and down from it in 256ths.
    """

    shows: np.ndarray
    starts: np.ndarray
    shares: np.ndarray


class Rectifier:
    """Resamples images of `camera` into the pinhole `view`. `valid` marks the pixels that the camera covers.

    Bilinear sampling would skip pixels of a much sharper camera and keep their noise. So the `taps` are of the image
    after so many `halvings`, each of which drops an odd last row or column.
    """

    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        self.halvings = max(int(min(camera.fx / view.fx, camera.fy / view.fy)).bit_length() - 1, 0)
        self._size = np.array([camera.width, camera.height]) >> self.halvings
        self._rays = pixel_rays(view, pixel_grid(view.width, view.height))
        self.valid = sees(camera, self._rays) & self._is_inside(self._pixels(camera))
        self.use(camera)

    def use(self, lens: CameraModel) -> None:
        """Goes on with a corrected calibration of the same camera."""
        pixels = self._pixels(lens)
        pixels[~self.valid] = -8.0
        self._columns, self._rows = planes = pixels.transpose(2, 0, 1).copy()
        steps = np.rint(256 * planes).astype(np.int32)
        x, y = steps >> 8
        shows = (x >= 0) & (x < self._size[0] - 1) & (y >= 0) & (y < self._size[1] - 1)
        self.taps = Taps(
            shows.view(np.uint8), (shows * (y * self._size[0] + x)).astype(np.uint32), steps.astype(np.uint8)
        )

    def __call__(self, image: np.ndarray) -> np.ndarray:
        for _ in range(self.halvings):
            height, width = len(image) // 2, image.shape[1] // 2
            image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
        return cv2.remap(image, self._columns, self._rows, cv2.INTER_LINEAR)

    def _pixels(self, lens: CameraModel) -> np.ndarray:
        return ((lens.project(self._rays) + 0.5) / 2**self.halvings - 0.5).astype(np.float32)

    def _is_inside(self, pixels: np.ndarray) -> np.ndarray:
        return ((pixels >= 0) & (pixels <= self._size - 1)).all(axis=-1)


def sees(camera: CameraModel, rays: np.ndarray) -> np.ndarray:
    """A distortion polynomial folds back beyond its calibrated field; rays past the fold are not seen."""
    pixels = camera.project(rays)
    outward = camera.project(rays * (1.01, 1.01, 1.0)) - pixels
    unfolded = (outward * rays[..., :2]).sum(axis=-1) >= 0
    unfolded &= ((pixels - (camera.cx, camera.cy)) * rays[..., :2]).sum(axis=-1) >= 0
    return unfolded & (pixels >= 0).all(axis=-1) & (pixels <= (camera.width - 1, camera.height - 1)).all(axis=-1)
