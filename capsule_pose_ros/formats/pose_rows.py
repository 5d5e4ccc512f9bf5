"""Poses as rows of `x y z qx qy qz qw`, the form that every pose format comes down to."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory

# Allows for quaternions that were saved with two decimals.
QUATERNION_NORM_TOLERANCE = 0.02


def is_pose(row: Sequence[float]) -> bool:
    """Trackers mark a lost body by NaN or by a zero quaternion."""
    return math.isfinite(sum(row)) and abs(math.hypot(*row[3:]) - 1) < QUATERNION_NORM_TOLERANCE


def pose_from_row(row: Sequence[float]) -> Pose | None:
    return Pose.from_quat(row[:3], row[3:]) if is_pose(row) else None


def trajectory_from_rows(stamps_ns: ArrayLike, rows: ArrayLike) -> Trajectory:
    """Sorts by time, and keeps the first row of a repeated stamp."""
    stamps, order = np.unique(np.asarray(stamps_ns, np.int64), return_index=True)
    values = np.asarray(rows, float).reshape(-1, 7)[order]
    return Trajectory(stamps, values[:, :3], values[:, 3:] / np.linalg.norm(values[:, 3:], axis=1, keepdims=True))
