"""The three simulated cameras. Sizes and rates are the real products'; the lenses are plausible inventions."""

from dataclasses import dataclass

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.products import PRODUCTS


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
