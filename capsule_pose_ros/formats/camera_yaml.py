"""Camera calibrations in the ROS format."""

from pathlib import Path

import numpy as np
import yaml

from capsule_pose_ros.core.camera import CameraModel


def read_camera(path: Path) -> CameraModel:
    fields = yaml.safe_load(path.read_text())
    fx, _, cx, _, fy, cy, *_ = fields["camera_matrix"]["data"]
    size = fields["image_width"], fields["image_height"]
    distortion = tuple(fields["distortion_coefficients"]["data"])
    return CameraModel(*size, fx, fy, cx, cy, fields["distortion_model"], distortion, fields["camera_name"])


def format_camera(camera: CameraModel) -> str:
    def matrix(values: np.ndarray) -> dict[str, object]:
        return {"rows": values.shape[0], "cols": values.shape[1], "data": values.ravel().tolist()}

    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": camera.name,
        "camera_matrix": matrix(camera.matrix),
        "distortion_model": camera.distortion_model,
        "distortion_coefficients": matrix(np.array([camera.distortion])),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.matrix @ np.eye(3, 4)),
    }
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)
