"""A rolling shutter reads the rows one after another, so each row is seen from a pose of its own.

A frame's stamp and pose are those of its middle row. A sweep is the pose step (see `resection`) that the camera makes
during the whole readout: its rate of steps, times `CameraModel.readout_s`.
"""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays

TABLE_CELL_PX = 4


def cell_rays(view: CameraModel) -> np.ndarray:
    """The rays (rows, columns, 3) through the middle of each cell of a table over the view."""
    cells = pixel_grid(view.width // TABLE_CELL_PX, view.height // TABLE_CELL_PX)
    return pixel_rays(view, TABLE_CELL_PX * (cells + 0.5) - 0.5)


class RowTimes:
    """When each part of a view is read, as a share of the readout: from -0.5 for the sensor's top row to 0.5."""

    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        rows = camera.project(cell_rays(view))[..., 1]
        self._view = view
        self.table = np.clip((rows + 0.5) / camera.height - 0.5, -0.5, 0.5)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """(n,), for pixels (n, 2) of the view."""
        return _look_up(self.table, np.array(pixels, float, order="C"))

    def shifts_px(self, points_m: np.ndarray, sweep: np.ndarray) -> np.ndarray:
        """How far (n, 2) a sweep displaces points (n, 3) in the camera's frame."""
        return self.at(self._view.project(points_m))[:, None] * flows_px(self._view, points_m, sweep)


def flows_px(view: CameraModel, points_m: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """How far (n, 2) small pose steps, (6,) or (n, 6), move the pixels of points (n, 3) in the camera's frame."""
    return view.fx * _flows(np.array(points_m, float, order="C"), np.full((len(points_m), 6), steps, float))


@kernel_part
def cell_at(table: np.ndarray, x: float, y: float) -> tuple[int, int]:
    """The column and row of a table of cells that are nearest to a pixel of the view."""
    column, row = int(x / TABLE_CELL_PX), int(y / TABLE_CELL_PX)
    return min(max(column, 0), table.shape[1] - 1), min(max(row, 0), table.shape[0] - 1)


@kernel_part
def flow(x: float, y: float, nearness: float, step: np.ndarray) -> tuple[float, float]:
    """How a small pose step changes the slopes (x, y) of a point at that inverse depth."""
    across = (step[0] - x * step[2]) * nearness - x * y * step[3] + (1 + x * x) * step[4] - y * step[5]
    down = (step[1] - y * step[2]) * nearness - (1 + y * y) * step[3] + x * y * step[4] + x * step[5]
    return across, down


@kernel
def _look_up(table: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    values = np.empty(len(pixels))
    for k, (x, y) in enumerate(pixels):
        column, row = cell_at(table, x, y)
        values[k] = table[row, column]
    return values


@kernel
def _flows(points_m: np.ndarray, steps: np.ndarray) -> np.ndarray:
    flows = np.empty((len(points_m), 2))
    for k, (x, y, z) in enumerate(points_m):
        flows[k, 0], flows[k, 1] = flow(x / z, y / z, 1 / z, steps[k])
    return flows
