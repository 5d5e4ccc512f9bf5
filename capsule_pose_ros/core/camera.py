"""A calibrated camera, in the lens models of ROS's CameraInfo."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

DISTORTION_LENGTHS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}


@dataclass(frozen=True)
class CameraModel:
    """Intrinsics in pixels, with the centre of the top-left pixel at (0, 0)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    name: str = "camera"

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resized(self, width: int, height: int) -> CameraModel:
        """The same lens after its images are scaled to another size."""
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy)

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
        return np.stack([self.fx * xd + self.cx, self.fy * yd + self.cy], axis=-1)
