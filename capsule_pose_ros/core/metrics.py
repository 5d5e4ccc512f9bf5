"""The one definition of pose error."""

import numpy as np

from capsule_pose_ros.core.trajectory import Trajectory

# 95% of a six-dimensional Gaussian lies within this squared Mahalanobis distance.
CHI2_95_6DOF = 12.592


def error_vectors(estimate: Trajectory, truth: Trajectory) -> np.ndarray:
    """Row by row, (n, 6): the position error and the rotation-vector error, both along the world's axes."""
    if not len(estimate):
        return np.zeros((0, 6))
    turn_rad = (estimate.rotations * truth.rotations.inv()).as_rotvec()
    return np.hstack([estimate.positions_m - truth.positions_m, turn_rad])


def lengths(steps: np.ndarray) -> np.ndarray:
    """(n, 2): metres and radians, for rows (n, 6) of a shift and a turn."""
    return np.linalg.norm(steps.reshape(-1, 2, 3), axis=2)


def pose_errors(estimate: Trajectory, truth: Trajectory) -> tuple[np.ndarray, np.ndarray]:
    """Row by row, the distance in metres and the geodesic angle in radians."""
    distances_m, angles_rad = lengths(error_vectors(estimate, truth)).T
    return distances_m, angles_rad


def mahalanobis_squared(errors: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """For `error_vectors` (n, 6) and their covariances (n, 6, 6)."""
    return np.einsum("ni,ni->n", errors, np.linalg.solve(covariances, errors[..., None])[..., 0])
