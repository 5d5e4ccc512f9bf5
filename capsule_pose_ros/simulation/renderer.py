"""The stomach as a camera sees it from any pose."""

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation import raster
from capsule_pose_ros.simulation.sensor import Sensor
from capsule_pose_ros.simulation.stomach import Stomach


class Renderer:
    def __init__(self, stomach: Stomach, camera: CameraModel, round_border: bool = False) -> None:
        self.stomach, self.camera = stomach, camera
        self._sensor = sensor = Sensor(camera, round_border)
        # The wall is drawn in a pinhole view that holds every ray of the lens.
        focal_px = np.array([sensor.lens.fx, sensor.lens.fy])
        low, high = sensor.rays.min(axis=(0, 1)) * focal_px - 2, sensor.rays.max(axis=(0, 1)) * focal_px + 2
        self._pinhole = np.concatenate([focal_px, -low])
        self._shape = (*np.ceil(high - low).astype(int)[::-1], 3)
        self._normals = stomach.normals.astype(np.float32)
        self._soft = cv2.GaussianBlur(stomach.texture[..., 0].astype(np.int16), (0, 0), 2.5).astype(np.int8)[..., None]
        self._texel_m = stomach.length_m / len(stomach.texture)

    def render(self, world_T_camera: Pose, time_s: float = 0.0, sweep: Pose | None = None, seed: int = 0) -> np.ndarray:
        """A uint8 BGR image. `time_s` moves a deforming wall and, with `seed`, picks the noise.

        `sweep` blurs it: the camera's pose at the end of the exposure, in its frame at the start.
        """
        rotation = np.array(world_T_camera.rotation, float, order="C")
        stomach, pinhole, lens = self.stomach, self._pinhole, self._sensor.lens
        hits, radiance = np.empty((2, *self._shape), np.float32)
        exposed = np.empty((lens.height, lens.width, 3), np.float32)
        raster.rasterize(stomach.wall_at_m(time_s), rotation, np.array(world_T_camera.position_m, float), pinhole, hits)
        textures = stomach.texture, self._soft, self._texel_m, float(stomach.anatomy.contrast)
        raster.shade(hits, rotation, pinhole, self._normals, *textures, radiance)
        twist = np.zeros(6) if sweep is None else np.concatenate([sweep.position_m, sweep.rotvec_rad])
        raster.expose(radiance, hits, pinhole, self._sensor.rays, twist, exposed)
        return self._sensor.develop(exposed, time_s, seed)
