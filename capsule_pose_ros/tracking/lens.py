"""What the matches of one frame say about the calibration of the lens."""

from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.field_fit import NOISE_SCALE
from capsule_pose_ros.vision.resection import apply_step, linearize
from capsule_pose_ros.vision.shutter import RowTimes, cell_at, cell_rays

# A lens error is the true lens less the calibrated one: focal length and aspect as shares, the centre's x and y in
# focal lengths, and the first radial coefficient.
LENS_TERMS = 5
NUDGE = 1e-6
AT_REST = np.zeros(6)
ITERATIONS = 4
# Settles the terms that a frame does not determine.
RIDGE = 0.01
# A step this small is as good as linear.
SETTLED_ERROR = 0.02
LARGEST_ERROR = 0.45


class LensFit(NamedTuple):
    """The lens `error` that best explains a frame of a rigid wall, and the `information` that the frame has on it.

    `misfit` is the mean squared Mahalanobis residual with the lens as calibrated, and `left_over` that with the error
    taken out. Either is about 1 or less if nothing else is wrong, and another error `e` leaves more by
    `(e - error) @ information @ (e - error)`. An error has moved the pose by `leak @ error`.

    With the lens as it is, the matches ask for a readout that is `shortfall_s` longer, with that `weight`.
    """

    error: np.ndarray
    information: np.ndarray
    misfit: float
    left_over: float
    leak: np.ndarray
    shortfall_s: float
    weight: float


def corrected_lens(camera: CameraModel, error: np.ndarray) -> CameraModel:
    """A sixth term of `error`, if there is one, is the second radial coefficient."""
    focal, aspect, across, down, *radial = error.tolist()
    fx, fy = camera.fx / (1 - focal - aspect), camera.fy / (1 - focal + aspect)
    distortion = tuple(map(sum, zip_longest(camera.distortion, radial, fillvalue=0.0)))
    return replace(camera, fx=fx, fy=fy, cx=camera.cx + across * fx, cy=camera.cy + down * fy, distortion=distortion)


def lens_flows(camera: CameraModel, rays: np.ndarray, terms: int = LENS_TERMS) -> np.ndarray:
    """(..., 2, terms): how each term of a lens error moves the point on each of `rays` (..., 3), in slopes."""
    pixels = camera.project(rays)
    by_slope = [camera.project(rays + nudge) - pixels for nudge in NUDGE * np.eye(3)[:2]]
    by_error = [corrected_lens(camera, nudge).project(rays) - pixels for nudge in NUDGE * np.eye(terms)]
    return np.linalg.solve(np.stack(by_slope, axis=-1), np.stack(by_error, axis=-1))


class LensProbe:
    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        self._matrix = view.matrix
        self._table = lens_flows(camera, cell_rays(view))
        self._row_times = RowTimes(camera, view).table

    def fit(
        self, camera_T_world: Pose, points_m: np.ndarray, matches: np.ndarray, rate: np.ndarray = AT_REST
    ) -> LensFit:
        """`rate` is the camera's, in pose steps a second."""
        return LensFit(
            *_fit(self._matrix, camera_T_world.matrix, points_m, matches, self._table, self._row_times, rate)
        )


@kernel
def _fit(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    table: np.ndarray,
    row_times: np.ndarray,
    rate: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float, float, np.ndarray, float, float]:
    """Gauss-Newton over a pose step and the lens error. The design's last columns are the readout and the residual."""
    design, rows, last = np.zeros((2 * len(matches), 8 + LENS_TERMS)), np.empty((2, 7)), 7 + LENS_TERMS
    error, shifted, misfit = np.zeros(LENS_TERMS), matches.copy(), 0.0
    freedom = NOISE_SCALE * (len(design) - 6)
    for iteration in range(ITERATIONS):
        for k in range(len(matches)):
            x, y = cell_at(row_times, matches[k]["x"], matches[k]["y"])
            depth_m = camera_T_world[2, 3]
            for j in range(3):
                depth_m += camera_T_world[2, j] * points_m[k, j]
            match = shifted[k]
            match["x"], match["y"] = matches[k]["x"], matches[k]["y"]
            for j in range(LENS_TERMS):
                match["x"] -= matrix[0, 0] * table[y, x, 0, j] * error[j]
                match["y"] -= matrix[0, 0] * table[y, x, 1, j] * error[j]
            linearize(matrix, camera_T_world, points_m[k], match, 0.0, rows)
            for i in range(2):
                out = design[2 * k + i]
                out[last - 1] = 0
                for j in range(6):
                    out[j] = rows[i, j]
                    out[last - 1] += row_times[y, x] * rows[i, j] * rate[j]
                # A sideways step of the camera moves a slope by its inverse depth.
                for j in range(LENS_TERMS):
                    out[6 + j] = depth_m * (rows[i, 0] * table[y, x, 0, j] + rows[i, 1] * table[y, x, 1, j])
                out[last] = rows[i, 6]
                # Shrinking the picture shrinks its noise too, which must not count as a better fit.
                out[6] -= rows[i, 6] / (1 - error[0])
        normal = design.T @ design / (1 - error[0]) ** 2
        # On a wall that is badly bent, a step can take every point behind the camera, and leave this matrix empty.
        absorbed = np.linalg.solve(normal[:6, :6] + np.eye(6), normal[:6, 6:])
        reduced = normal[6:, 6:] - np.ascontiguousarray(normal[6:, :6]) @ absorbed
        information, pull = reduced[:-2, :-2] / freedom, reduced[:-2, -1] / freedom
        step = np.linalg.solve(information + RIDGE * np.eye(LENS_TERMS), pull)
        if not iteration:
            misfit, shortfall_s = reduced[-1, -1] / freedom, reduced[-2, -1] / (reduced[-2, -2] + 1e-12)
            # A frame that the readout does not explain says little about it.
            unexplained = max(misfit - shortfall_s * reduced[-2, -1] / freedom, 1.0)
            weight = (unexplained < max(misfit / 2, 2.0)) * reduced[-2, -2] / (NOISE_SCALE * unexplained**4)
        left_over = reduced[-1, -1] / freedom - pull @ step
        error = np.clip(error + step, -LARGEST_ERROR, LARGEST_ERROR)
        leak = np.ascontiguousarray(absorbed[:, :-2])
        if np.abs(step).max() < SETTLED_ERROR:
            break
        apply_step(camera_T_world, absorbed[:, -1] - leak @ step)
    return error, information, misfit, left_over, leak, shortfall_s, weight
