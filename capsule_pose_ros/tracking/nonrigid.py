"""Fits a smooth displacement of the wall along with the pose.

Most of a slow bulge looks just like a move of the camera, so a rigid fit is wrong and sure of itself. Here the
displacement is a Gaussian process. The part of it that no pose explains gives its size, and that size gives the pose's
true uncertainty. On a rigid wall the size comes out near zero, and stands for the error of the map itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.resection import linearize, robust_weight, stepped

# The local part's deviations that are weighed against each other, in shares of the usual depth.
SIZES = np.geomspace(1e-4, 0.1, 31)


class NonRigidSettings(NamedTuple):
    """The Gaussian process of the wall's displacement, which has a local and a broad part."""

    # Reaches are shares of the scene's usual depth. They and the variance were set on held-back frames, with the map
    # bent by waves of 4 to 16 cm.
    local_reach: float = 0.55
    broad_reach: float = 1.4
    broad_variance: float = 2.0
    # What moves or turns the whole view at once leaves no trace in it. It is taken to be this many times the local
    # part.
    unseen_sizes: float = 1.4
    # A match is this much noisier, in variance, than it says: patches overlap and share their errors.
    noise_scale: float = 2.0


NONRIGID = NonRigidSettings()


@dataclass(frozen=True)
class Effort:
    """The displacement is carried by `knots` of the matched points, and the matches are reweighted `rounds` times."""

    knots: int
    rounds: int


GLANCE = Effort(8, 1)
THOROUGH = Effort(24, 2)
# The last frame has told the size already.
FOLLOWING = Effort(20, 1)


@dataclass(frozen=True, eq=False)
class NonRigidFit:
    """`covariance` is that of a pose step, and `chi2` each match's squared Mahalanobis distance from the fit."""

    camera_T_world: Pose
    size_m: float
    covariance: np.ndarray
    chi2: np.ndarray


def fit_nonrigid(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    depth_m: float,
    least_size_m: float,
    effort: Effort,
    doubt: float = 0.0,
) -> NonRigidFit:
    """`start` is the rigid fit's camera_T_world, and its `chi2` gives the matches their first weights.

    The size is the largest whose log likelihood, doubled, is within `doubt` of the best.
    """
    basis, left_over = _basis(points_m, depth_m, effort.knots)
    size_m, variances = least_size_m, np.maximum(SIZES * depth_m, least_size_m) ** 2
    for _ in range(effort.rounds):
        design = _design(matrix, start.matrix, points_m, matches, basis, size_m * left_over, chi2)
        step, size_m, covariance, chi2 = _solve(design, variances, depth_m, doubt)
    return NonRigidFit(stepped(start, step), size_m, covariance, chi2)


@kernel
def _solve(
    design: np.ndarray, variances: np.ndarray, depth_m: float, doubt: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """The step of the pose and the basis, the size, the pose's covariance, and each match's chi-square."""
    normal = design[1].T @ design[0]
    rigid, coupling = np.linalg.inv(normal[:6, :6]), normal[:6, 6:].copy()
    absorbed = rigid @ coupling
    reduced = normal[6:, 6:] - coupling.T @ absorbed
    # The modes of displacement that no pose step can mimic, and how strongly the matches pull on each.
    stiffness, modes = np.linalg.eigh(reduced[:-1, :-1])
    loads, scores = reduced[-1, :-1] @ modes, np.zeros(len(variances))
    for n, variance in enumerate(variances):
        for k, load in enumerate(loads):
            freed = 1 + variance * max(stiffness[k], 0.0)
            scores[n] += variance / freed * load**2 - np.log(freed)
    best, least = len(scores) - 1, scores.max() - doubt
    while best and scores[best] < least:
        best -= 1
    spreads, leak = 1 / (np.maximum(stiffness, 0) + 1 / variances[best]), absorbed[:, :-1].copy() @ modes
    step = np.full(len(normal), -1.0)
    step[6:-1] = modes @ (spreads * loads)
    step[:6] = -(absorbed @ step[6:])
    covariance, squares = rigid + (leak * spreads) @ leak.T, (design[0] @ step) ** 2
    for j in range(6):
        covariance[j, j] += NONRIGID.unseen_sizes**2 * variances[best] / (1 if j < 3 else depth_m**2)
    return step, np.sqrt(variances[best]), covariance, squares[::2] + squares[1::2]


@kernel
def _basis(points_m: np.ndarray, depth_m: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose products approach the displacement's covariance at unit size, and each point's deviation left over.

    This is a pivoted Cholesky factor: each knot is the point that those before it explain least.
    """
    count = len(points_m)
    basis, left = np.zeros((most, count)), np.full(count, 1 + NONRIGID.broad_variance)
    for knot in range(most):
        pivot, row = left.argmax(), basis[knot]
        for k in range(count):
            apart = 0.0
            for j in range(3):
                apart += ((points_m[k, j] - points_m[pivot, j]) / (2 * depth_m)) ** 2
            row[k] = (
                1 / (1 + apart / NONRIGID.local_reach**2) ** 2
                + NONRIGID.broad_variance / (1 + apart / NONRIGID.broad_reach**2) ** 2
            )
        for earlier in range(knot):
            for k in range(count):
                row[k] -= basis[earlier, k] * basis[earlier, pivot]
        scale = 1 / np.sqrt(left[pivot] + 1e-6)
        for k in range(count):
            row[k] *= scale
            left[k] = max(left[k] - row[k] ** 2, 0.0)
    return basis, np.sqrt(left)


@kernel
def _design(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    basis: np.ndarray,
    slacks_m: np.ndarray,
    chi2: np.ndarray,
) -> np.ndarray:
    """Two whitened rows a match: by a pose step, by the basis, and the residual. Then the same rows, weighted."""
    knots, count = basis.shape
    design, rows = np.empty((2, 2 * count, 7 + 3 * knots)), np.empty((2, 7))
    for k in range(count):
        depth_m = camera_T_world[2, 3]
        for j in range(3):
            depth_m += camera_T_world[2, j] * points_m[k, j]
        linearize(matrix, camera_T_world, points_m[k], matches[k], slacks_m[k] * matrix[0, 0] / depth_m, rows)
        weight = robust_weight(chi2[k]) / NONRIGID.noise_scale
        for i in range(2):
            plain, weighted = design[0, 2 * k + i], design[1, 2 * k + i]
            for j in range(6):
                plain[j] = rows[i, j]
            for knot in range(knots):
                for j in range(3):
                    plain[6 + 3 * knot + j] = rows[i, j] * basis[knot, k]
            plain[-1] = rows[i, 6]
            for j in range(len(plain)):
                weighted[j] = weight * plain[j]
    return design
