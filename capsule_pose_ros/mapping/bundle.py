"""Bundle adjustment in which the given poses are priors, trusted as far as the images bear them out."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.core.pose import eyes_m
from capsule_pose_ros.formats.progress import progress
from capsule_pose_ros.localization.kernel import kernel
from capsule_pose_ros.localization.resection import apply_step, linearize, robust_weight
from capsule_pose_ros.mapping.footage import Footage, Sightings

SOLVER_ITERATIONS = 40
# The median length of a three-dimensional Gaussian vector, in deviations of one axis.
MEDIAN_SIGMAS = 1.538
# A label counts half at this many deviations.
LABEL_OUTLIER_SIGMAS = 4.0
# One step moves a point by at most this share of its distance.
MAX_POINT_STEP = 0.2


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each sighting's squared Mahalanobis distance, and each point's largest deviation as a share of its distance."""

    chi2: np.ndarray
    vagueness: np.ndarray


def label_misses(footage: Footage, poses: np.ndarray) -> np.ndarray:
    """(n, 6): the pose step, as `localization.resection` defines it, from each of `poses` to its label."""
    turns = footage.labels[:, :, :3] @ poses[:, :, :3].transpose(0, 2, 1)
    shifts_m = footage.labels[:, :, 3] - np.einsum("nij,nj->ni", turns, poses[:, :, 3])
    return np.hstack([shifts_m, Rotation.from_matrix(turns).as_rotvec()])


def label_sigmas(footage: Footage, poses: np.ndarray, sightings: Sightings) -> np.ndarray:
    """The labels' deviation on one axis, in metres and radians, judged by the frames that the images pin down."""
    pinned = sightings.pinned(len(footage))
    return robust_sigmas(label_misses(footage, poses)[pinned if pinned.any() else ...])


def robust_sigmas(steps: np.ndarray) -> np.ndarray:
    """The deviation on one axis of pose steps (n, 6), in metres and radians."""
    return np.median(lengths(steps), axis=0) / MEDIAN_SIGMAS + 1e-9


def adjust(
    footage: Footage,
    poses: np.ndarray,
    points_m: np.ndarray,
    sightings: Sightings,
    sigmas: np.ndarray,
    slacks_px: tuple[float, ...],
) -> Adjustment:
    """Moves `poses` (camera_T_world) and `points_m` in place, one Gauss-Newton step for each of `slacks_px`."""
    frames, points, _ = sightings
    counts = np.maximum(np.bincount(points, minlength=len(points_m)), 1)
    reach_m = np.linalg.norm(points_m[points] - eyes_m(poses)[frames], axis=1)
    distances_m = np.bincount(points, reach_m, len(points_m)) / counts + 1e-9
    couplings, chi2 = np.empty((len(frames), 6, 3), np.float32), np.empty(len(frames))
    for slack_px in progress(slacks_px, "Adjusting", len(slacks_px)):
        by_pose, by_point = _normals(footage.view.matrix, poses, points_m, sightings, slack_px, couplings, chi2)
        misses = label_misses(footage, poses)
        deviations = lengths(misses) / sigmas
        trust = np.repeat(sigmas**-2 / (1 + (deviations / LABEL_OUTLIER_SIGMAS) ** 2), 3, axis=1)
        by_pose[:, range(6), range(6)] += trust
        by_pose[:, :, 6] += trust * misses
        # The damping holds a point that its sightings leave free along the line of sight.
        spreads = np.linalg.inv(by_point[:, :, :3] + np.eye(3) / (MAX_POINT_STEP * distances_m[:, None, None]) ** 2)
        pose_steps, point_steps_m = _solve(by_pose, by_point[:, :, 3].copy(), spreads, couplings, sightings)
        for pose, step in zip(poses, pose_steps, strict=True):
            apply_step(pose, step)
        shares = np.linalg.norm(point_steps_m, axis=1) / distances_m
        points_m += point_steps_m / np.maximum(shares / MAX_POINT_STEP, 1)[:, None]
    return Adjustment(chi2, np.sqrt(np.einsum("nii->n", spreads)) / distances_m)


def _solve(
    by_pose: np.ndarray, pulls: np.ndarray, spreads: np.ndarray, couplings: np.ndarray, sightings: Sightings
) -> tuple[np.ndarray, np.ndarray]:
    """Eliminates the points and solves for the poses by conjugate gradients, never forming the reduced matrix."""
    frames, points, _ = sightings
    blocks, size = by_pose[:, :, :6].copy(), 6 * len(by_pose)
    inverse_blocks = np.linalg.inv(blocks)

    def to_points(steps: np.ndarray) -> np.ndarray:
        return _to_points(couplings, frames, points, steps.reshape(-1, 6), len(pulls))

    def to_poses(forces: np.ndarray) -> np.ndarray:
        return _to_poses(couplings, frames, points, _times(spreads, forces), len(blocks)).ravel()

    reduced = LinearOperator((size, size), lambda x: _times(blocks, x).ravel() - to_poses(to_points(x)), dtype=float)
    jacobi = LinearOperator((size, size), lambda x: _times(inverse_blocks, x).ravel(), dtype=float)
    steps, _ = cg(reduced, by_pose[:, :, 6].ravel() - to_poses(pulls), M=jacobi, maxiter=SOLVER_ITERATIONS, atol=0.0)
    return steps.reshape(-1, 6), _times(spreads, pulls - to_points(steps))


def _times(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nj->ni", blocks, vectors.reshape(len(blocks), -1))


@kernel
def _normals(
    matrix: np.ndarray,
    poses: np.ndarray,
    points_m: np.ndarray,
    sightings: Sightings,
    slack_px: float,
    couplings: np.ndarray,
    chi2: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations' diagonal blocks, each with its right-hand side as a last column. Fills the last two."""
    by_pose, by_point = np.zeros((len(poses), 6, 7)), np.zeros((len(points_m), 3, 4))
    a, b = np.empty((2, 7)), np.empty((2, 4))
    for k in range(len(chi2)):
        frame, point = sightings.frames[k], sightings.points[k]
        pose = poses[frame]
        chi2[k] = linearize(matrix, pose, points_m[point], sightings.matches[k], slack_px, a)
        weight = robust_weight(chi2[k])
        for i in range(2):
            for j in range(3):
                b[i, j] = a[i, 0] * pose[0, j] + a[i, 1] * pose[1, j] + a[i, 2] * pose[2, j]
            b[i, 3] = a[i, 6]
        for i in range(6):
            for j in range(7):
                by_pose[frame, i, j] += weight * (a[0, i] * a[0, j] + a[1, i] * a[1, j])
            for j in range(3):
                couplings[k, i, j] = weight * (a[0, i] * b[0, j] + a[1, i] * b[1, j])
        for i in range(3):
            for j in range(4):
                by_point[point, i, j] += weight * (b[0, i] * b[0, j] + b[1, i] * b[1, j])
    return by_pose, by_point


@kernel
def _to_points(
    couplings: np.ndarray, frames: np.ndarray, points: np.ndarray, steps: np.ndarray, count: int
) -> np.ndarray:
    out = np.zeros((count, 3))
    for k in range(len(frames)):
        frame, x, y, z = frames[k], 0.0, 0.0, 0.0
        for i in range(6):
            step = steps[frame, i]
            x, y, z = x + couplings[k, i, 0] * step, y + couplings[k, i, 1] * step, z + couplings[k, i, 2] * step
        out[points[k], 0] += x
        out[points[k], 1] += y
        out[points[k], 2] += z
    return out


@kernel
def _to_poses(
    couplings: np.ndarray, frames: np.ndarray, points: np.ndarray, steps: np.ndarray, count: int
) -> np.ndarray:
    out = np.zeros((count, 6))
    for k in range(len(frames)):
        frame, x, y, z = frames[k], steps[points[k], 0], steps[points[k], 1], steps[points[k], 2]
        for i in range(6):
            out[frame, i] += couplings[k, i, 0] * x + couplings[k, i, 1] * y + couplings[k, i, 2] * z
    return out
