"""From a pose to the image that a camera delivers: lens, exposure and sensor."""

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation import raster
from capsule_pose_ros.simulation.stomach import Stomach

# Larger frames are drawn at this focal length and scaled up: tiny lenses resolve far less than their sensors.
MAX_FOCAL_PX = 200.0
DEFOCUS_PX = 0.65
VIGNETTING = 0.3
# Auto exposure aims the mean at this share of full scale, and corrects most of a change in brightness.
TARGET_LEVEL = 0.2
USUAL_RADIANCE = 500.0
EXPOSURE_CORRECTION = 0.88
NOISE_LEVELS = 1.9
NOISE_SHIFTS = 1 << 18


def pixel_rays(camera: CameraModel) -> np.ndarray:
    """(height, width, 2): x/z and y/z of the ray that each pixel sees."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1).astype(float)
    flat, distortion = pixels.reshape(-1, 1, 2), np.array(camera.distortion)
    if camera.distortion_model == "equidistant":
        return cv2.fisheye.undistortPoints(flat, camera.matrix, distortion).reshape(pixels.shape)
    rays = cv2.undistortPoints(flat, camera.matrix, distortion).reshape(pixels.shape)
    # OpenCV stops after five iterations, short of convergence in the corners.
    for _ in range(6):
        rays += (pixels - camera.project(np.dstack([rays, np.ones(rays.shape[:2])]))) / [camera.fx, camera.fy]
    return rays


class Renderer:
    """Renders any pose. It reuses its buffers, so give each thread its own."""

    def __init__(self, stomach: Stomach, camera: CameraModel, round_border: bool = False) -> None:
        self.stomach, self.camera = stomach, camera
        scale = min(1.0, MAX_FOCAL_PX / camera.fx)
        lens = camera.resized(round(camera.width * scale), round(camera.height * scale))
        self._rays = pixel_rays(lens).astype(np.float32)
        focal_px = np.array([lens.fx, lens.fy])
        low, high = self._rays.min(axis=(0, 1)) * focal_px - 2, self._rays.max(axis=(0, 1)) * focal_px + 2
        self._pinhole = np.concatenate([focal_px, -low])
        self._hits, self._radiance = np.empty((2, *np.ceil(high - low).astype(int)[::-1], 3), np.float32)
        self._image = np.empty((lens.height, lens.width, 3), np.float32)

        falloff = 1 / (1 + VIGNETTING * (self._rays**2).sum(axis=2))
        if round_border:
            off_axis = np.linalg.norm(self._rays, axis=2)
            rim = min(off_axis[[0, -1]].min(), off_axis[:, [0, -1]].min())
            falloff *= np.clip((rim - off_axis) * lens.fx / 2, 0, 1)
        self._falloff = np.dstack([falloff] * 3).astype(np.float32)
        self._lit_share = float(np.mean(falloff > 0))
        self._normals = stomach.normals.astype(np.float32)
        self._soft = cv2.GaussianBlur(stomach.texture[..., 0].astype(np.int16), (0, 0), 2.5).astype(np.int8)[..., None]
        self._texel_m = stomach.length_m / len(stomach.texture)
        self._noise = np.random.default_rng(0).standard_normal(
            camera.height * camera.width * 3 + NOISE_SHIFTS, np.float32
        )

    def render(self, world_T_camera: Pose, time_s: float = 0.0, sweep: Pose | None = None, seed: int = 0) -> np.ndarray:
        """A uint8 BGR image. `time_s` moves a deforming wall and, with `seed`, picks the noise.

        `sweep` blurs it: the camera's pose at the end of the exposure, in its frame at the start.
        """
        rotation, position_m = (
            np.array(part, float, order="C") for part in (world_T_camera.rotation, world_T_camera.position_m)
        )
        stomach, pinhole, hits, radiance = self.stomach, self._pinhole, self._hits, self._radiance
        raster.rasterize(stomach.wall_at_m(time_s), rotation, position_m, pinhole, hits)
        textures = stomach.texture, self._soft, self._texel_m, float(stomach.anatomy.contrast)
        raster.shade(hits, rotation, pinhole, self._normals, *textures, radiance)
        twist = np.zeros(6) if sweep is None else np.concatenate([sweep.position_m, sweep.rotvec_rad])
        raster.expose(radiance, hits, pinhole, self._rays, twist, self._image)
        return self._develop(self._image, np.random.default_rng([seed, abs(round(time_s * 1e6))]))

    def _develop(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        image = cv2.GaussianBlur(image * self._falloff, (5, 5), DEFOCUS_PX)
        brightness = max(sum(cv2.mean(image)) / 3 / self._lit_share / USUAL_RADIANCE, 0.05)
        gain = brightness**-EXPOSURE_CORRECTION
        # A gamma of 2, under which shot noise is the same at every level.
        image = cv2.sqrt(image * np.float32(gain * TARGET_LEVEL / USUAL_RADIANCE))
        image = cv2.resize(image, (self.camera.width, self.camera.height))
        noise = self._noise[rng.integers(NOISE_SHIFTS) :][: image.size].reshape(image.shape)
        return cv2.addWeighted(image, 255, noise, NOISE_LEVELS * max(gain, 1.0) ** 0.35, 0, dtype=cv2.CV_8U)
