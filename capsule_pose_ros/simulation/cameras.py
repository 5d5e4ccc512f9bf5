"""The three simulated cameras, and what makes an image of the light along each ray: lens, auto exposure and noise.

Sizes and rates are the real products'; the lenses are plausible inventions.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.devices.products import PRODUCTS
from capsule_pose_ros.simulation.conditions import IDEAL, Conditions
from capsule_pose_ros.simulation.noise import Wander
from capsule_pose_ros.vision.view import pixel_grid, unproject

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
# Interpolating a mosaic smooths its noise, so each of its pixels starts with this much more.
MOSAIC_NOISE = 1.3
# For each grey level of fixed pattern in the columns: the deviation of a pixel's own offset, and of its gain.
PIXEL_OFFSET_LEVELS, PIXEL_GAIN = 0.7, 0.006


@dataclass(frozen=True)
class SimulatedCamera:
    model: CameraModel
    rate_hz: float
    exposure_s: float


def _camera(
    name: str, pinhole: tuple[float, float, float, float], radial: tuple[float, float], exposure_s: float
) -> SimulatedCamera:
    product = PRODUCTS[name]
    model = CameraModel(product.width, product.height, *pinhole, "plumb_bob", (*radial, 0.0, 0.0, 0.0), name)
    return SimulatedCamera(model, product.rate_hz, exposure_s)


CAMERAS = {
    "naneye": _camera("naneye", (142.0, 142.5, 123.4, 126.1), (-0.11, 0.018), 0.020),
    # An NTSC frame's pixels are narrower than they are tall.
    "voyager": _camera("voyager", (441.0, 392.0, 362.2, 236.8), (-0.14, 0.03), 0.016),
    "potensic": _camera("potensic", (760.0, 760.0, 633.5, 364.0), (-0.08, 0.012), 0.025),
}


def simulated_camera(name: str) -> SimulatedCamera:
    if name not in CAMERAS:
        raise InputError(f"There is no simulated camera called '{name}'. Choose one of: {', '.join(CAMERAS)}.")
    return CAMERAS[name]


def right_camera(left: CameraModel, baseline_m: float) -> RightCamera:
    """A second camera of the same make. As in a real pair, its lens differs a little, and it sits a degree askew."""
    fx, fy, cx, cy = np.multiply([left.fx, left.fy, left.cx, left.cy], [1.008, 1.008, 1.015, 0.99]).tolist()
    left_T_right = Pose.from_rotvec(baseline_m * unit(np.array([1.0, 0.02, -0.01])), [0.008, -0.014, 0.01])
    return RightCamera(replace(left, fx=fx, fy=fy, cx=cx, cy=cy), left_T_right)


class Sensor:
    """Scenes are drawn at the size of `lens`. `rays` (h, w, 2) holds x/z and y/z for each of its pixels.

    Sensors with another `serial` have another fixed pattern, and drift in another way.
    """

    def __init__(
        self, camera: CameraModel, round_border: bool = False, conditions: Conditions = IDEAL, serial: int = 0
    ) -> None:
        self._conditions = conditions
        self._size = camera.width, camera.height
        scale = min(1.0, MAX_FOCAL_PX / camera.fx)
        self.lens = camera.resized(round(camera.width * scale), round(camera.height * scale))
        self.rays = unproject(self.lens, pixel_grid(self.lens.width, self.lens.height)).astype(np.float32)
        falloff = 1 / (1 + VIGNETTING * (self.rays**2).sum(axis=2))
        if round_border:
            off_axis = np.linalg.norm(self.rays, axis=2)
            rim = min(off_axis[[0, -1]].min(), off_axis[:, [0, -1]].min())
            falloff *= np.clip((rim - off_axis) * self.lens.fx / 2, 0, 1)
        self._falloff = np.dstack([falloff] * 3).astype(np.float32)
        self._lit_share = float(np.mean(falloff > 0))
        # Each frame takes its noise from another place in one bank, as drawing it anew would cost more than the scene.
        samples = camera.height * camera.width * 3 + NOISE_SHIFTS
        self._noise = np.random.default_rng(0).standard_normal(samples, np.float32)
        rng = np.random.default_rng([serial, 7])
        self._white = [Wander(rng, 0.02, 0.2) for _ in range(2)]
        self._pattern = None
        if conditions.fixed_pattern:
            gains, offsets = conditions.fixed_pattern * rng.standard_normal((2, camera.height, camera.width))
            offsets = PIXEL_OFFSET_LEVELS * offsets + conditions.fixed_pattern * rng.standard_normal(camera.width)
            self._pattern = [
                np.dstack([each] * 3).astype(np.float32) for each in (1 + PIXEL_GAIN * gains, offsets / 255)
            ]

    def develop(self, radiance: np.ndarray, time_s: float, seed: int = 0) -> np.ndarray:
        """uint8 BGR from float32 (h, w, 3). `time_s` and `seed` pick the noise."""
        image = cv2.GaussianBlur(radiance * self._falloff, (5, 5), DEFOCUS_PX)
        brightness = max(sum(cv2.mean(image)) / 3 / self._lit_share / USUAL_RADIANCE, 0.05)
        gain = brightness**-EXPOSURE_CORRECTION
        if self._conditions.white_drift:
            blue, red = (np.exp(self._conditions.white_drift * drift(np.array([time_s]))[0]) for drift in self._white)
            image = cv2.transform(image, np.diag([blue, 1.0, red]))
        # A gamma of 2, under which shot noise is the same at every level.
        image = cv2.resize(cv2.sqrt(image * np.float32(gain * TARGET_LEVEL / USUAL_RADIANCE)), self._size)
        if self._pattern:
            image = image * self._pattern[0] + self._pattern[1]
        shift = np.random.default_rng([seed, abs(round(time_s * 1e6))]).integers(NOISE_SHIFTS)
        noise = self._noise[shift:][: image.size].reshape(image.shape)
        levels = NOISE_LEVELS * max(gain, 1.0) ** 0.35 * (MOSAIC_NOISE if self._conditions.bayer else 1.0)
        image = cv2.addWeighted(image, 255, noise, levels, 0, dtype=cv2.CV_8U)
        return _through_mosaic(image) if self._conditions.bayer else image


def _through_mosaic(image_bgr: np.ndarray) -> np.ndarray:
    mosaic = image_bgr[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = image_bgr[::2, ::2, 2], image_bgr[1::2, 1::2, 0]
    return cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2BGR)
