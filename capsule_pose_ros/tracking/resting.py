"""Finds the part of the wall that rests, while a contraction moves the remainder.

A part that has moved shows as neighbouring matches that all miss in the same way. The pose that is sought leaves as
much of the view as it can without any such miss, however far off the remainder then is.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.nonrigid import NONRIGID
from capsule_pose_ros.vision.resection import apply_step, linearize, robust_weight


class RestingSettings(NamedTuple):
    """These were set on simulated rings of 4 to 12 cm, and on walls that sway or are bent as a whole."""

    # Matches are neighbours within about this share of their distance from the camera.
    reach: float = 0.25
    # By chance, the mean miss of a neighbourhood has a squared Mahalanobis length of up to about this.
    chance_chi2: float = 5.0
    # A match may differ from its neighbours by this share of their miss.
    roughness: float = 0.3
    # Neighbours share their miss, so each counts as if it were this many times as far off.
    shared_misses: float = 4.0
    # With no neighbours, the wall is taken to rest, as surely as this inverse variance in pixels says.
    pull: float = 0.3
    # Wall that misses by less rests.
    resting_px: float = 0.3


RESTING = RestingSettings()
# One step for each. At first, all of the wall has a say. A start that is near leaves out the first few.
SLACKS_PX = np.array([2.0, 1.0, 0.5, 0.25, 0.1, 0.0, 0.0])
NEAR_STEP = 3


class RestingFit(NamedTuple):
    """Which matches `rest`, and each one's squared Mahalanobis distance from the wall as its neighbours show it."""

    camera_T_world: Pose
    rest: np.ndarray
    chi2: np.ndarray


def fit_resting(
    matrix: np.ndarray, start: Pose, points_m: np.ndarray, matches: np.ndarray, is_near: bool
) -> RestingFit:
    """`start` `is_near` if it follows from a pose that the resting wall gave."""
    moved = start.matrix
    misses_px, chi2 = _fit(matrix, moved, points_m, matches, SLACKS_PX[NEAR_STEP * is_near :])
    return RestingFit(Pose.from_matrix(moved), misses_px < RESTING.resting_px, chi2)


@kernel
def _fit(
    matrix: np.ndarray,
    camera_T_world: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    slacks_px: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Moves `camera_T_world` (3x4) in place."""
    nearness = _nearness(points_m, camera_T_world)
    chi2, rows = np.zeros(len(matches)), np.empty((2, 7))
    for slack_px in slacks_px:
        misses_px, normal = (
            _local_misses(matrix @ camera_T_world, points_m, matches, nearness, chi2),
            np.zeros((6, 7)),
        )
        for k in range(len(matches)):
            linearize(
                matrix,
                camera_T_world,
                points_m[k],
                matches[k],
                np.hypot(slack_px, RESTING.shared_misses * misses_px[k]),
                rows,
            )
            weight = robust_weight(chi2[k])
            for i in range(6):
                for j in range(7):
                    normal[i, j] += weight * (rows[0, i] * rows[0, j] + rows[1, i] * rows[1, j])
        apply_step(camera_T_world, np.linalg.solve(normal[:, :6] + np.eye(6), normal[:, 6]))
    return misses_px, chi2


@kernel
def _nearness(points_m: np.ndarray, camera_T_world: np.ndarray) -> np.ndarray:
    """(n, n), with rows that sum to 1."""
    (x, y, z), m, f32 = points_m.T.copy(), camera_T_world, np.float32
    nearness = np.empty((len(x), len(x)), f32)
    for k in range(len(x)):
        scale, row = (
            f32((RESTING.reach * (m[2, 0] * x[k] + m[2, 1] * y[k] + m[2, 2] * z[k] + m[2, 3])) ** -2),
            nearness[k],
        )
        total = f32(0)
        for n in range(len(x)):
            row[n] = (
                max(f32(1) - f32(0.25) * scale * ((x[n] - x[k]) ** 2 + (y[n] - y[k]) ** 2 + (z[n] - z[k]) ** 2), f32(0))
                ** 4
            )
            total += row[n]
        for n in range(len(x)):
            row[n] /= total
    return nearness


@kernel
def _local_misses(
    projection: np.ndarray,
    points_m: np.ndarray,
    matches: np.ndarray,
    nearness: np.ndarray,
    chi2: np.ndarray,
) -> np.ndarray:
    """By how many pixels the wall around each match misses, beyond chance. Uses `chi2`, and renews it."""
    p, count = projection, len(matches)
    misses, terms = np.empty((count, 2)), np.empty((count, 5), np.float32)
    for k, (x, y, z) in enumerate(points_m):
        m, depth_m, weight = matches[k], p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3], robust_weight(chi2[k])
        u = m["x"] - (p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth_m
        v = m["y"] - (p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth_m
        misses[k, 0], misses[k, 1] = u, v
        for j, term in enumerate((m["xx"], m["xy"], m["yy"], m["xx"] * u + m["xy"] * v, m["xy"] * u + m["yy"] * v)):
            terms[k, j] = weight * term
    excess = np.empty(count, np.float32)
    for k, sums in enumerate(nearness @ terms):
        # A match does not vouch for itself.
        own, m = nearness[k, k], matches[k]
        xx, xy, yy = (
            sums[0] - own * (terms[k, 0] - RESTING.pull),
            sums[1] - own * terms[k, 1],
            sums[2] - own * (terms[k, 2] - RESTING.pull),
        )
        pull_u, pull_v, determinant = sums[3] - own * terms[k, 3], sums[4] - own * terms[k, 4], xx * yy - xy * xy
        u, v = (yy * pull_u - xy * pull_v) / determinant, (xx * pull_v - xy * pull_u) / determinant
        # A neighbourhood holds about as many matches as its own weight goes into 1.
        evidence = (u * pull_u + v * pull_v) / (own * NONRIGID.noise_scale)
        excess[k] = (u * u + v * v) * max(1 - RESTING.chance_chi2 / (evidence + 1e-9), 0.0)
        du, dv = misses[k, 0] - u, misses[k, 1] - v
        apart = m["xx"] * du * du + 2 * m["xy"] * du * dv + m["yy"] * dv * dv
        chi2[k] = 1 / (1 / (apart + 1e-9) + RESTING.roughness**2 * excess[k] / (du * du + dv * dv + 1e-9))
    # The foot of a bulge misses too little to tell, so it is blamed for what its neighbours do.
    return np.sqrt(nearness @ excess)
