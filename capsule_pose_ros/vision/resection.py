"""The pose that best explains a frame's matches.

A pose step is (v, w) in the camera's frame: a point there moves from p to p + v + w x p.
"""

import math
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel, kernel_part


class OutlierSettings(NamedTuple):
    """Squared Mahalanobis distances of a match from a pose. For a true match they are chi-square, of 2 degrees."""

    # A match counts half here, where 95% of true ones are nearer.
    half_weight_chi2: float = 6.0
    # Only one true match in 400 lies beyond this.
    inlier_chi2: float = 12.0


OUTLIERS = OutlierSettings()


class Resection(NamedTuple):
    """`chi2` is each match's squared Mahalanobis distance from the pose."""

    camera_T_world: Pose
    chi2: np.ndarray


def resect(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    matches: np.ndarray,
    slacks_px: np.ndarray,
    strides: np.ndarray,
) -> Resection:
    """From a rough camera_T_world, one reweighted step for each of the falling `slacks_px`.

    `strides` (6,) damp each step, so that a few rough matches cannot throw the pose along a direction that they
    hardly constrain.
    """
    moved = start.matrix
    chi2 = resect_in_place(matrix, moved, points_m, matches, slacks_px, strides)
    return Resection(Pose.from_matrix(moved), chi2)


def stepped(camera_T_world: Pose, step: np.ndarray) -> Pose:
    moved = camera_T_world.matrix
    apply_step(moved, step)
    return Pose.from_matrix(moved)


def step_between(start_T_world: Pose, end_T_world: Pose) -> np.ndarray:
    """The pose step that leads from one to the other."""
    return _step_between(start_T_world.matrix, end_T_world.matrix)


def gap(a_T_world: Pose, b_T_world: Pose, depth_m: float) -> float:
    """The larger of the turn between two poses, in radians, and their distance, as a share of the depth."""
    step = step_between(a_T_world, b_T_world).tolist()
    return max(math.hypot(*step[:3]) / depth_m, math.hypot(*step[3:]))


@kernel
def _step_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    turn, step = np.zeros((3, 3)), np.empty(6)
    for i in range(3):
        step[i] = end[i, 3]
        for j in range(3):
            for k in range(3):
                turn[i, j] += end[i, k] * start[j, k]
            step[i] -= turn[i, j] * start[j, 3]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    # At an exact half turn these all vanish, and any axis has to do.
    x += 1e-30
    sines = np.sqrt(x * x + y * y + z * z)
    gain = np.arctan2(sines, turn[0, 0] + turn[1, 1] + turn[2, 2] - 1) / sines
    step[3], step[4], step[5] = gain * x, gain * y, gain * z
    return step


@kernel
def projection_of(matrix: np.ndarray, camera_T_world: np.ndarray) -> np.ndarray:
    """Their product, for which BLAS would be slow to start."""
    projection = np.zeros((3, 4))
    for i in range(3):
        for j in range(4):
            for k in range(3):
                projection[i, j] += matrix[i, k] * camera_T_world[k, j]
    return projection


@kernel_part
def widened(match: np.ndarray, slack_px: float) -> tuple[float, float, float]:
    """The information (xx, xy, yy) of a match that may be off by a further `slack_px` in every direction."""
    extra = slack_px**2 * (match["xx"] * match["yy"] - match["xy"] ** 2)
    shrink = 1 / (1 + slack_px**2 * (match["xx"] + match["yy"] + extra))
    return shrink * (match["xx"] + extra), shrink * match["xy"], shrink * (match["yy"] + extra)


@kernel_part
def linearize(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    point_m: np.ndarray,
    match: np.ndarray,
    slack_px: float,
    out: np.ndarray,
) -> float:
    """Fills `out` (2, 7) with the whitened Jacobian of the pixel by a pose step, and the whitened residual.

    `camera_T_world` is 3x4. `slack_px` widens the match's own error. Returns the squared Mahalanobis distance.
    """
    m, focal_px = camera_T_world, matrix[0, 0]
    depth = m[2, 0] * point_m[0] + m[2, 1] * point_m[1] + m[2, 2] * point_m[2] + m[2, 3]
    if not depth > 0:
        out[:] = 0
        return 1e12
    x = (m[0, 0] * point_m[0] + m[0, 1] * point_m[1] + m[0, 2] * point_m[2] + m[0, 3]) / depth
    y = (m[1, 0] * point_m[0] + m[1, 1] * point_m[1] + m[1, 2] * point_m[2] + m[1, 3]) / depth
    across = (1 / depth, 0.0, -x / depth, -x * y, 1 + x * x, -y, (match["x"] - matrix[0, 2]) / focal_px - x)
    down = (0.0, 1 / depth, -y / depth, -1 - y * y, x * y, x, (match["y"] - matrix[1, 2]) / focal_px - y)
    xx, xy, yy = widened(match, slack_px)
    a = focal_px * np.sqrt(xx)
    b = focal_px**2 * xy / a
    c = np.sqrt(max(focal_px**2 * yy - b * b, 0.0))
    for j in range(7):
        out[0, j], out[1, j] = a * across[j] + b * down[j], c * down[j]
    return out[0, 6] ** 2 + out[1, 6] ** 2


@kernel
def robust_weight(chi2: float) -> float:
    """Geman-McClure: a far outlier has no pull at all."""
    return 1 / (1 + 0.414 * chi2 / OUTLIERS.half_weight_chi2) ** 2


@kernel_part
def apply_step(camera_T_world: np.ndarray, step: np.ndarray) -> None:
    """In place. The Cayley rotation keeps the matrix orthonormal."""
    x, y, z = step[3] / 2, step[4] / 2, step[5] / 2
    gain = 2 / (1 + x * x + y * y + z * z)
    for j in range(4):
        a, b, c = camera_T_world[0, j], camera_T_world[1, j], camera_T_world[2, j]
        p, q, r = y * c - z * b, z * a - x * c, x * b - y * a
        camera_T_world[0, j] += gain * (p + y * r - z * q)
        camera_T_world[1, j] += gain * (q + z * p - x * r)
        camera_T_world[2, j] += gain * (r + x * q - y * p)
    for i in range(3):
        camera_T_world[i, 3] += step[i]


@kernel
def resect_in_place(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    slacks_px: np.ndarray,
    strides: np.ndarray,
) -> np.ndarray:
    """Moves `camera_T_world` (3x4) in place."""
    design, normal, chi2 = np.empty((len(matches), 2, 7)), np.empty((6, 7)), np.empty(len(matches))
    for slack_px in slacks_px:
        for k in range(len(matches)):
            chi2[k] = linearize(matrix, camera_T_world, points_m[k], matches[k], slack_px, design[k])
        normal[:] = 0
        _add_products(design, chi2, normal.reshape(-1))
        for i in range(6):
            normal[i, i] += strides[i] ** -2
            for j in range(i):
                normal[i, j] = normal[j, i]
        apply_step(camera_T_world, np.linalg.solve(normal[:, :6], normal[:, 6]))
    return chi2


@kernel_part
def _add_products(design: np.ndarray, chi2: np.ndarray, normal: np.ndarray) -> None:
    """To the upper triangle of the flat 6x7 normal equations. Rows that are held as tuples stay in registers."""
    for k in range(len(chi2)):
        weight, r = robust_weight(chi2[k]), design[k]
        first = r[0, 0], r[0, 1], r[0, 2], r[0, 3], r[0, 4], r[0, 5], r[0, 6]
        second = r[1, 0], r[1, 1], r[1, 2], r[1, 3], r[1, 4], r[1, 5], r[1, 6]
        for i in range(6):
            for j in range(i, 7):
                normal[7 * i + j] += weight * first[i] * first[j] + weight * second[i] * second[j]
