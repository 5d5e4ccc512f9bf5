"""A rolling shutter reads the rows one after another, so each row is seen from a pose of its own.

A frame's stamp and pose are those of its middle row. A sweep is the pose step (see `resection`) that the camera makes
during the whole readout: its rate of steps, times `CameraModel.readout_s`.
"""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays

TABLE_CELL_PX = 4


class RowTimes:
    """When each part of a view is read, as a share of the readout: from -0.5 for the sensor's top row to 0.5."""

    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        cells = pixel_grid(view.width // TABLE_CELL_PX, view.height // TABLE_CELL_PX)
        rows = camera.project(pixel_rays(view, TABLE_CELL_PX * (cells + 0.5) - 0.5))[..., 1]
        self.table = np.clip((rows + 0.5) / camera.height - 0.5, -0.5, 0.5)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """(n,), for pixels (n, 2) of the view."""
        cells = np.clip(pixels / TABLE_CELL_PX, 0, np.subtract(self.table.shape[::-1], 1)).astype(int)
        return self.table[cells[:, 1], cells[:, 0]]


@kernel
def cell_at(table: np.ndarray, x: float, y: float) -> tuple[int, int]:
    """The column and row of a table of cells that are nearest to a pixel of the view."""
    column, row = int(x / TABLE_CELL_PX), int(y / TABLE_CELL_PX)
    return min(max(column, 0), table.shape[1] - 1), min(max(row, 0), table.shape[0] - 1)


def flows_px(view: CameraModel, points_m: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How far (n, 2) small pose steps, (6,) or (n, 6), move the pixels of points (n, 3) in the camera's frame."""
    moves_m = steps[..., :3] + np.cross(steps[..., 3:], points_m)
    depths_m = points_m[:, 2:]
    return view.fx * (moves_m[:, :2] - points_m[:, :2] * moves_m[:, 2:] / depths_m) / depths_m
