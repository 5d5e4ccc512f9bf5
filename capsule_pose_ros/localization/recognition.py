"""A rough pose from one frame alone: the network names the wall point in each cell, and PnP does the rest."""

import cv2
import numpy as np
import poselib

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.network import open_network
from capsule_pose_ros.localization.texture import MASKED, Texture, detail_level
from capsule_pose_ros.localization.view import pixel_grid, pixel_rays

INPUT_SCALE = 0.4
CELL_PX = 16
# Brings log brightness to the range of the detail channels, and all three to about unit deviation.
SHADING_GAIN = 100.0
INPUT_GAIN = 1 / 40
MIN_CONFIDENCE = 0.1
MIN_CELLS = 6
# A second place is a rival when it explains this share of as many cells as the first.
RIVAL_SHARE = 0.4
MAX_CELL_ERROR_RAD = 0.09
RANSAC = {"max_iterations": 60, "min_iterations": 15, "success_prob": 0.99, "max_reproj_error": MAX_CELL_ERROR_RAD}
REFINEMENT = {"max_iterations": 10, "loss_scale": MAX_CELL_ERROR_RAD / 2}
UNIT_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 1, "height": 1, "params": [1.0, 0.0, 0.0]}


def input_view(view: CameraModel) -> CameraModel:
    """What the network sees of a model's working view: centred, and a whole number of cells."""
    width, height = (CELL_PX * max(round(side * INPUT_SCALE / CELL_PX), 3) for side in (view.width, view.height))
    focal_px = view.fx * INPUT_SCALE
    return CameraModel(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)


def input_channels(texture: Texture) -> np.ndarray:
    """(height, width, 3) at half the view's size: two levels of detail and the shading, all in int8's range."""
    fine, coarse = (
        np.where(d == MASKED, 0, d).astype(np.float32) for d in (detail_level(texture.detail, n) for n in (1, 2))
    )
    lit = texture.shading > 0
    shading = (texture.shading - texture.shading.sum() / max(lit.sum(), 1)) * lit * SHADING_GAIN
    return cv2.merge([fine, cv2.pyrUp(coarse), cv2.pyrUp(cv2.pyrUp(shading.clip(-127, 127).astype(np.float32)))])


class Recognizer:
    """For textures in `view`, with a network that was trained on `trained_view`."""

    def __init__(self, network_onnx: bytes, trained_view: CameraModel, view: CameraModel) -> None:
        self._session = open_network(network_onnx)
        self._input = seen = input_view(trained_view)
        self._view = view
        cells = seen.resized(seen.width // CELL_PX, seen.height // CELL_PX)
        self._cell_rays = np.tile(pixel_rays(cells, pixel_grid(cells.width, cells.height)).reshape(-1, 3), (2, 1))

    def recognize(self, texture: Texture, roll_rad: float = 0.0) -> list[Pose]:
        """The likeliest camera_T_world, then a look-alike's if there is one.

        Another `roll_rad` shows the network the frame turned, for a second opinion.
        """
        seen, view = self._input, self._view
        turn = cv2.Rodrigues(np.array([0.0, 0.0, roll_rad]))[0]
        source_H_input = np.diag([0.5, 0.5, 1.0]) @ view.matrix @ turn @ np.linalg.inv(seen.matrix)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(input_channels(texture), source_H_input[:2], (seen.width, seen.height), flags=flags)
        points_m, confidences = self._session.run(
            None, {"image": image.transpose(2, 0, 1)[None] * np.float32(INPUT_GAIN)}
        )
        points_m, slopes = points_m.reshape(-1, 3).astype(float), (self._cell_rays @ turn.T)[:, :2]
        pixels = slopes * view.fx + (view.cx, view.cy)
        inside = ((pixels > 0) & (pixels < (view.width, view.height))).all(axis=1)
        rows, needed = np.flatnonzero(inside & (confidences.ravel() > MIN_CONFIDENCE)), MIN_CELLS
        poses: list[Pose] = []
        while len(poses) < 2 and len(rows) >= needed:
            pose, report = poselib.estimate_absolute_pose(slopes[rows], points_m[rows], UNIT_CAMERA, RANSAC, REFINEMENT)
            if report["num_inliers"] < needed or not np.isfinite(pose.Rt).all():
                break
            poses.append(Pose.from_matrix(pose.Rt))
            rows, needed = rows[~np.array(report["inliers"])], max(MIN_CELLS, int(RIVAL_SHARE * report["num_inliers"]))
        return poses
