"""Takes a pose from the map's own frame to the frame in which the lab measures.

The map is rigid and true to the images. A lab's poses can differ from it in a way that repeats: a bent mocap volume, a
wrong marker offset, an inexact lens model. The magnet is placed by those poses, so that part is learned and added back.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from capsule_pose_ros.core.pose import Pose, eyes_m
from capsule_pose_ros.localization.resection import apply_step


class LabelField(NamedTuple):
    """A sum of Gaussian bumps over poses. With no bumps it changes nothing."""

    bump_scales: np.ndarray  # (12,) for `pose_features`
    bump_centres: np.ndarray  # (n, 12)
    bump_steps: np.ndarray  # (n, 6) pose steps, as `resection` defines them

    def corrected(self, camera_T_world: Pose) -> Pose:
        if not len(self.bump_steps):
            return camera_T_world
        matrix = camera_T_world.matrix
        apply_step(
            matrix, bump_heights(pose_features(matrix[None]) * self.bump_scales, self.bump_centres)[0] @ self.bump_steps
        )
        return Pose.from_matrix(matrix)


def pose_features(cameras_T_world: np.ndarray) -> np.ndarray:
    """(n, 12): each camera's position, then its rotation matrix."""
    return np.hstack([eyes_m(cameras_T_world), cameras_T_world[:, :, :3].reshape(-1, 9)])


def bump_heights(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * cdist(features, centres, "sqeuclidean"))
