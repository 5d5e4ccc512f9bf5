"""Runs the network of a version 1 or 2 model, which names the wall point in each cell. PnP does the rest."""

from typing import NamedTuple

import cv2
import numpy as np
import poselib

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.network import open_network
from capsule_pose_ros.vision.features import INVERSE_WARP, PYRAMID_VALUES
from capsule_pose_ros.vision.pyramid import pyramid_level
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays

INPUT_SCALE = 0.4
CELL_PX = 16
UNIT_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 1, "height": 1, "params": [1.0, 0.0, 0.0]}
# The network's value for each byte of a pyramid.
INPUT_VALUES = PYRAMID_VALUES / np.float32(40)


class RecognitionSettings(NamedTuple):
    """Which of the network's answers make a pose. They may be lax, since the alignment checks each pose."""

    # Cells with less are mostly wrong, and would only slow RANSAC.
    min_confidence: float = 0.15
    # Any three cells give a pose, so as many again must agree with it.
    min_cells: int = 6
    # A second place is a rival when it explains this share of as many cells as the first.
    rival_share: float = 0.4
    # The network names a region's centre, which may lie most of a cell from the cell's own ray.
    max_cell_error_rad: float = 0.12


RECOGNITION = RecognitionSettings()
RANSAC = {
    "max_iterations": 100,
    "min_iterations": 15,
    "success_prob": 0.99,
    "max_reproj_error": RECOGNITION.max_cell_error_rad,
}
REFINEMENT = {"max_iterations": 10, "loss_scale": RECOGNITION.max_cell_error_rad / 2}


def input_view(view: CameraModel) -> CameraModel:
    """What the network sees of a model's working view: centred, and a whole number of cells."""
    width, height = (CELL_PX * max(round(side * INPUT_SCALE / CELL_PX), 3) for side in (view.width, view.height))
    focal_px = view.fx * INPUT_SCALE
    return CameraModel(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)


def network_input(pyramid: np.ndarray, view_H_input: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(2, height, width), of about unit deviation: the two coarser levels of the pyramid."""
    channels = np.empty((2, size[1], size[0]), np.float32)
    for n, channel in enumerate(channels, 1):
        source = cv2.LUT(pyramid_level(pyramid, n).view(np.uint8), INPUT_VALUES)
        cv2.warpPerspective(source, view_H_input * [[1], [1], [2**n]], size, channel, INVERSE_WARP)
    return channels


class RegionRecognizer:
    """For the pyramids of frames in `view`, with a network that was trained on `trained_view`."""

    def __init__(self, network_onnx: bytes, trained_view: CameraModel, view: CameraModel) -> None:
        self._session = open_network(network_onnx, 1)
        self._input = seen = input_view(trained_view)
        self._view = view
        cells = seen.resized(seen.width // CELL_PX, seen.height // CELL_PX)
        self._cell_rays = np.tile(pixel_rays(cells, pixel_grid(cells.width, cells.height)).reshape(-1, 3), (2, 1))

    def recognize(self, pyramid: np.ndarray, roll_rad: float = 0.0) -> list[Pose]:
        """The likeliest camera_T_world, then a look-alike's if there is one.

        Another `roll_rad` shows the network the frame turned, for a second opinion.
        """
        seen, view = self._input, self._view
        turn = cv2.Rodrigues(np.array([0.0, 0.0, roll_rad]))[0]
        image = network_input(pyramid, view.matrix @ turn @ np.linalg.inv(seen.matrix), (seen.width, seen.height))
        points_m, confidences = self._session.run(None, {"image": image[None]})
        points_m, slopes = points_m.reshape(-1, 3).astype(float), (self._cell_rays @ turn.T)[:, :2]
        pixels = slopes * view.fx + (view.cx, view.cy)
        inside = ((pixels > 0) & (pixels < (view.width, view.height))).all(axis=1)
        rows, needed = (
            np.flatnonzero(inside & (confidences.ravel() > RECOGNITION.min_confidence)),
            RECOGNITION.min_cells,
        )
        poses: list[Pose] = []
        while len(poses) < 2 and len(rows) >= needed:
            pose, report = poselib.estimate_absolute_pose(slopes[rows], points_m[rows], UNIT_CAMERA, RANSAC, REFINEMENT)
            if report["num_inliers"] < needed or not np.isfinite(pose.Rt).all():
                break
            poses.append(Pose.from_matrix(pose.Rt))
            rows, needed = (
                rows[~np.array(report["inliers"])],
                max(RECOGNITION.min_cells, int(RECOGNITION.rival_share * report["num_inliers"])),
            )
        return poses
