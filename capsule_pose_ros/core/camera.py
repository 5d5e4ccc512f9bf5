"""A calibrated camera, in the lens models of ROS's CameraInfo."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose

DISTORTION_LENGTHS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
# Focal lengths as multiples of the picture's shorter side: from wider than any fisheye to a field of 1 degree.
FOCAL_RANGE = (0.05, 50.0)
# One field of interlaced video has pixels of 2 to 1.
MAX_PIXEL_ASPECT = 4.0
# As a share of the focal length. Real calibrations have under 0.01.
MAX_SKEW = 0.2


@dataclass(frozen=True)
class CameraModel:
    """Intrinsics in pixels, with the centre of the top-left pixel at (0, 0). `skew` is `matrix[0, 1]`.

    `readout_s` is the time that a rolling shutter takes from the top row to the bottom one, or 0 if that is not known.
    It is negative for an image that was turned over. ROS's CameraInfo cannot carry it, so comparisons leave it out.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    name: str = "camera"
    skew: float = 0.0
    readout_s: float = field(default=0.0, compare=False)

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, self.skew, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resized(self, width: int, height: int) -> CameraModel:
        """The same lens after its images are scaled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        fx, fy, skew = self.fx * sx, self.fy * sy, self.skew * sx
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, skew=skew)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) of points (..., 3) that lie in front of the optical frame."""
        x, y = points[..., 0] / points[..., 2], points[..., 1] / points[..., 2]
        r2 = x * x + y * y
        if self.distortion_model == "equidistant":
            radius = np.maximum(np.sqrt(r2), 1e-12)
            theta = np.arctan(radius)
            gain = theta * np.polyval([*self.distortion[::-1], 1.0], theta * theta) / radius
            xd, yd = x * gain, y * gain
        else:
            k1, k2, p1, p2, k3, k4, k5, k6 = (*self.distortion, 0.0, 0.0, 0.0)[:8]
            gain = np.polyval([k3, k2, k1, 1.0], r2) / np.polyval([k6, k5, k4, 1.0], r2)
            xd = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
            yd = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.stack([self.fx * xd + self.skew * yd + self.cx, self.fy * yd + self.cy], axis=-1)

    def normalized(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) with the camera matrix undone, and the distortion still in them."""
        y = (pixels[..., 1] - self.cy) / self.fy
        return np.stack([(pixels[..., 0] - self.cx - self.skew * y) / self.fx, y], axis=-1)


@dataclass(frozen=True, eq=False)
class RightCamera:
    """The second camera of a stereo capsule, and where it sits. Poses are always the left camera's."""

    camera: CameraModel
    left_T_right: Pose


def check_lens(source: object, camera: CameraModel) -> None:
    """Refuses values that no real lens has. Any camera that passes can be rectified. `source` names it in the error."""
    size, focals = np.array([camera.width, camera.height]), np.array([camera.fx, camera.fy])
    shortest, longest = np.multiply(FOCAL_RANGE, size.min())
    if not np.isfinite([*camera.matrix.ravel(), *camera.distortion]).all():
        cause = "values that are not finite"
    elif not shortest <= focals.min() <= focals.max() <= min(longest, MAX_PIXEL_ASPECT * float(focals.min())):
        cause = f"focal lengths of {camera.fx:g} and {camera.fy:g} pixels"
    elif (np.abs([camera.cx, camera.cy] - size / 2) > 1.5 * size).any():
        cause = f"its centre at ({camera.cx:g}, {camera.cy:g})"
    elif abs(camera.skew) > MAX_SKEW * camera.fx:
        cause = f"a skew of {camera.skew:g}"
    elif not _spreads_outward(camera):
        cause = "distortion coefficients that fold or tear the middle of the picture"
    else:
        return
    raise InputError(
        f"{source} has {cause}, which no lens with images of {camera.width}x{camera.height} has. "
        "Correct it, or run `capsule-pose calibrate camera`."
    )


def _spreads_outward(camera: CameraModel) -> bool:
    """Whether rays land ever farther out, and not much farther than without distortion, halfway to the nearer edges.

    Beyond that, the polynomials of real calibrations do fold.
    """
    halfway = min(camera.width / camera.fx, camera.height / camera.fy) / 4
    slopes, angles = halfway * np.geomspace(0.01, 10, 100), np.arange(8) * np.pi / 4
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    rays = np.insert(slopes[:, None, None] * directions, 2, 1.0, axis=-1)
    with np.errstate(all="ignore"):
        radii = (camera.normalized(camera.project(rays)) * directions).sum(axis=-1)
        sound = (np.diff(radii, axis=0, prepend=0) > 0) & (radii < 2 * slopes[:, None])
    return bool((np.logical_and.accumulate(sound) & (radii >= halfway)).any(axis=0).all())
