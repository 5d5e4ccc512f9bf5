"""One least-squares step for the pose and a smooth displacement of the wall, which has a Gaussian prior."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.course import Course
from capsule_pose_ros.tracking.elimination import solve_sized
from capsule_pose_ros.vision.resection import apply_step, linearize, robust_weight

# A match is this much noisier, in variance, than it says: patches overlap and share their errors.
NOISE_SCALE = 2.0
NO_ROWS, NO_VALUES = np.zeros((0, 0)), np.zeros(0)


class Field(NamedTuple):
    """The prior on the displacement of n points. Each row (n,) of a basis has a coefficient of unit variance.

    `sized` and `free` move the points along each axis, and `along` moves them in their `directions` (n, 3). `sized` is
    scaled by a size that the fit finds. Each point also moves on its own, with the variances that are `left`. The fit
    is linearized at the displacement `start_m` (n, 3), or else at none.
    """

    sized: np.ndarray
    left: np.ndarray
    free: np.ndarray
    along: np.ndarray
    left_along: np.ndarray
    directions: np.ndarray
    start_m: np.ndarray

    @staticmethod
    def swaying(basis: np.ndarray, left: np.ndarray) -> Field:
        return Field(basis, left, NO_ROWS, NO_ROWS, NO_VALUES, NO_ROWS, NO_ROWS)


class FieldFit(NamedTuple):
    """`covariance` is that of a pose step, and `chi2` each match's squared Mahalanobis distance from the fit.

    The points have moved by `moves_m` (n, 3). Of that, `along_m` is in their directions, with `along_variances`. Of two
    fields, the matches favour that with the lower `cost`, which is twice the negative log of its marginal likelihood.
    """

    camera_T_world: Pose
    size_m: float
    covariance: np.ndarray
    chi2: np.ndarray
    cost: float
    moves_m: np.ndarray
    along_m: np.ndarray
    along_variances: np.ndarray


def fit_field(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    field: Field,
    sizes_m: np.ndarray,
    course: Course | None = None,
) -> FieldFit:
    """From the camera_T_world `start`. `chi2` weights the matches, and the size is the likeliest of `sizes_m`.

    A `course` steadies the pose, and leaves the cost as it is.
    """
    moved, expected = start.matrix, course.expected(start) if course else NO_ROWS
    found = _fit(matrix, moved, points_m, matches, chi2, sizes_m * sizes_m, expected, *field)
    return FieldFit(Pose.from_matrix(moved), *found)


@kernel
def knot_basis(
    points_m: np.ndarray, local_m: float, broad_m: float, broad_variance: float, knots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose products approach a covariance with a local and a broad part, and each point's variance left over.

    This is a pivoted Cholesky factor: each knot is the point that those before it explain least.
    """
    count = len(points_m)
    basis, left = np.zeros((knots, count)), np.full(count, 1 + broad_variance)
    for knot in range(knots):
        pivot, row = left.argmax(), basis[knot]
        for k in range(count):
            apart = 0.0
            for j in range(3):
                apart += (points_m[k, j] - points_m[pivot, j]) ** 2 / 4
            row[k] = 1 / (1 + apart / local_m**2) ** 2 + broad_variance / (1 + apart / broad_m**2) ** 2
        for earlier in range(knot):
            factor = basis[earlier, pivot]
            for k in range(count):
                row[k] -= factor * basis[earlier, k]
        scale = 1 / np.sqrt(left[pivot] + 1e-6)
        for k in range(count):
            row[k] *= scale
            left[k] = max(left[k] - row[k] ** 2, 0.0)
    return basis, left


@kernel
def _fit(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    variances: np.ndarray,
    expected: np.ndarray,
    sized: np.ndarray,
    left: np.ndarray,
    free: np.ndarray,
    along: np.ndarray,
    left_along: np.ndarray,
    directions: np.ndarray,
    start_m: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray, float, np.ndarray, np.ndarray, np.ndarray]:
    """Moves `camera_T_world` (3x4) in place. The unknowns are a pose step, then `along`, `free` and `sized`."""
    count, first_free = len(matches), 6 + len(along)
    first_sized = first_free + 3 * len(free)
    last = first_sized + 3 * len(sized)
    # Two whitened and weighted rows a match, which end in its residual.
    design, slopes, roots, cost = np.empty((2 * count, last + 1)), np.zeros((count, 2)), np.empty(count), 0.0
    m, rows, at_m, by_axis = camera_T_world, np.empty((2, 7)), np.empty(3), np.empty(3)
    for k in range(count):
        depth_m = m[2, 3]
        for j in range(3):
            at_m[j] = points_m[k, j] + (start_m[k, j] if len(start_m) else 0.0)
            depth_m += m[2, j] * at_m[j]
        linearize(matrix, m, at_m, matches[k], np.sqrt(left[k] / NOISE_SCALE) * matrix[0, 0] / depth_m, rows)
        cost -= 2 * np.log(rows[0, 0] * rows[1, 1] * depth_m**2 + 1e-9)
        if len(along):
            cost += _widen_along(rows, m, directions[k], left_along[k] / NOISE_SCALE, slopes[k])
        roots[k] = root = np.sqrt(robust_weight(chi2[k]) / NOISE_SCALE)
        for i in range(2):
            out = design[2 * k + i]
            slopes[k, i] *= root
            for j in range(6):
                out[j] = root * rows[i, j]
            out[last] = root * rows[i, 6]
            for j in range(3):
                by_axis[j] = out[0] * m[0, j] + out[1] * m[1, j] + out[2] * m[2, j]
                out[last] += by_axis[j] * (at_m[j] - points_m[k, j])
            for n in range(len(along)):
                out[6 + n] = slopes[k, i] * along[n, k]
            for n in range(len(free) + len(sized)):
                value = free[n, k] if n < len(free) else sized[n - len(free), k]
                for j in range(3):
                    out[first_free + 3 * n + j] = value * by_axis[j]
    normal = design.T @ design
    for j in range(6, first_sized):
        normal[j, j] += 1
    step, variance, covariance, log_determinant = solve_sized(
        normal, last - first_sized, variances, first_free, expected
    )
    cost += log_determinant
    for j in range(6, last):
        cost += step[j] ** 2 / (1.0 if j < first_sized else variance)
    fitted, moves_m, along_m, doubts = np.empty(count), np.zeros((count, 3)), np.zeros(count), np.zeros(count)
    if len(along):
        leaks = np.ascontiguousarray(covariance[6:, 6:]) @ along
        for n in range(len(along)):
            for k in range(count):
                along_m[k] += step[6 + n] * along[n, k]
                doubts[k] += leaks[n, k] * along[n, k]
    for k in range(count):
        first, second = design[2 * k, last], design[2 * k + 1, last]
        for j in range(last):
            first, second = first - design[2 * k, j] * step[j], second - design[2 * k + 1, j] * step[j]
        # A point behind the camera has empty rows.
        fitted[k] = (first * first + second * second) / roots[k] ** 2 if design[2 * k, 0] else 1e12
        cost += fitted[k] * np.sqrt(robust_weight(fitted[k])) / NOISE_SCALE
        if len(along):
            along_m[k] += left_along[k] * (slopes[k, 0] * first + slopes[k, 1] * second)
            doubts[k] += left_along[k] * (1 - left_along[k] * (slopes[k, 0] ** 2 + slopes[k, 1] ** 2))
            for j in range(3):
                moves_m[k, j] = along_m[k] * directions[k, j]
        for n in range(len(free) + len(sized)):
            value = free[n, k] if n < len(free) else sized[n - len(free), k]
            for j in range(3):
                moves_m[k, j] += value * step[first_free + 3 * n + j]
    apply_step(camera_T_world, step)
    return np.sqrt(variance), covariance[:6, :6].copy(), fitted, cost, moves_m, along_m, doubts


@kernel
def _widen_along(
    rows: np.ndarray, camera_T_world: np.ndarray, direction: np.ndarray, variance: float, slopes: np.ndarray
) -> float:
    """Whitens a match's `rows` anew, for a point that may move in that direction. Fills in their `slopes` by that move.

    Gives the log of the factor by which the determinant of the match's covariance grows.
    """
    a = b = 0.0
    for i in range(3):
        for j in range(3):
            part = camera_T_world[i, j] * direction[j]
            a, b = a + rows[0, i] * part, b + rows[1, i] * part
    growth = np.sqrt(1 + variance * (a * a + b * b))
    for j in range(7):
        shared = (a * rows[0, j] + b * rows[1, j]) * variance / (growth * (growth + 1))
        rows[0, j] -= shared * a
        rows[1, j] -= shared * b
    slopes[0], slopes[1] = a / growth, b / growth
    return 2 * np.log(growth)
