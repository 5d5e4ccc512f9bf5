"""The stomach as a camera sees it from any pose."""

from dataclasses import dataclass

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation.cameras import Sensor
from capsule_pose_ros.simulation.conditions import IDEAL, Conditions
from capsule_pose_ros.simulation.dirt import Fluid, Smears
from capsule_pose_ros.simulation.kernels import Material, expose, rasterize, shade
from capsule_pose_ros.simulation.stomach import Stomach, inward_normals


@dataclass(frozen=True)
class Eye:
    """One camera of a capsule. `seed` picks the capsule's dirt, and with `number` this camera's own faults."""

    conditions: Conditions = IDEAL
    seed: int = 0
    exposure_s: float = 0.02
    # The middle of the lamps, in this camera's frame.
    lamps_m: tuple[float, ...] = (0.0, 0.0, 0.0)
    number: int = 0


def covering_pinhole(lens: CameraModel, rays: np.ndarray, margin_px: int) -> tuple[np.ndarray, tuple[int, ...]]:
    """fx, fy, cx and cy of a pinhole view that holds every ray (h, w, 2) of the lens, and the shape of its images."""
    focal_px, slopes = np.array([lens.fx, lens.fy]), np.concatenate([rays[0], rays[-1], rays[:, 0], rays[:, -1]])
    low, high = slopes.min(axis=0) * focal_px - margin_px, slopes.max(axis=0) * focal_px + margin_px
    return np.concatenate([focal_px, -low]), (*np.ceil(high - low).astype(int)[::-1], 3)


class Renderer:
    def __init__(
        self, stomach: Stomach, camera: CameraModel, round_border: bool = False, eye: Eye | None = None
    ) -> None:
        self.stomach, self.camera, self._eye = stomach, camera, (eye := eye or Eye())
        conditions, serial = eye.conditions, 2 * eye.seed + eye.number
        self._sensor = sensor = Sensor(camera, round_border, conditions, serial)
        self._pinhole, self._shape = covering_pinhole(sensor.lens, sensor.rays, 2)
        sides = [-1.0, 1.0] if conditions.lamp_offset_m else [0.0]
        self._lamps_m = eye.lamps_m + np.outer(sides, (conditions.lamp_offset_m, 0.0, 0.0))
        is_dirty = conditions.turbidity_per_m or conditions.specks or conditions.bubbles
        self._fluid = Fluid(stomach, conditions, eye.seed) if is_dirty else None
        self._smears = conditions.smears and Smears(sensor.lens.width, sensor.lens.height, conditions.smears, serial)
        self._normals = stomach.normals.astype(np.float32)
        self._soft = cv2.GaussianBlur(stomach.texture[..., 0].astype(np.int16), (0, 0), 2.5).astype(np.int8)[..., None]
        self._texel_m = stomach.length_m / len(stomach.texture)

    def render(self, world_T_camera: Pose, time_s: float = 0.0, sweep: Pose | None = None, seed: int = 0) -> np.ndarray:
        """A uint8 BGR image. `time_s` moves the wall and the dirt and, with `seed`, picks the noise.

        `sweep` blurs it, and skews it under a rolling shutter: the camera's pose at the end of the exposure, in its
        frame at the start.
        """
        rotation = np.array(world_T_camera.rotation, float, order="C")
        stomach, anatomy, eye, pinhole = self.stomach, self.stomach.anatomy, self._eye, self._pinhole
        hits, radiance = np.empty((2, *self._shape), np.float32)
        wall_m = stomach.wall_at_m(time_s)
        rasterize(wall_m, rotation, np.array(world_T_camera.position_m, float), pinhole, hits)
        # The other motions are too gentle to change the shading.
        normals = inward_normals(wall_m.astype(np.float32)) if anatomy.peristalsis else self._normals
        material = Material(self._texel_m, float(anatomy.contrast), float(anatomy.gloss), np.array(anatomy.mucosa_bgr))
        shade(
            hits,
            rotation,
            pinhole,
            self._lamps_m @ rotation.T,
            normals,
            stomach.texture,
            self._soft,
            material,
            radiance,
        )
        if self._fluid:
            self._fluid.draw(wall_m, world_T_camera, time_s, pinhole, hits, radiance)
        exposed = np.empty((*self._sensor.rays.shape[:2], 3), np.float32)
        twist = np.zeros(6) if sweep is None else np.concatenate([sweep.position_m, sweep.rotvec_rad])
        expose(radiance, hits, pinhole, self._sensor.rays, twist, eye.conditions.readout_s / eye.exposure_s, exposed)
        return self._sensor.develop(
            self._smears(exposed) if self._smears else exposed, time_s, seed + (eye.number << 32)
        )
