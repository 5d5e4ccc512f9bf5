"""Many poses at once, with the names and the algebra of `core.pose`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory


@dataclass(frozen=True, eq=False)
class Poses:
    """Rotation matrices (n, 3, 3) and positions (n, 3). Unlike a `Trajectory`, they need no stamps and no order."""

    rotations: np.ndarray
    positions_m: np.ndarray

    @staticmethod
    def of(poses: Iterable[Pose]) -> Poses:
        return Poses.from_matrices(np.array([pose.matrix for pose in poses]).reshape(-1, 3, 4))

    @staticmethod
    def from_trajectory(trajectory: Trajectory) -> Poses:
        return Poses(trajectory.rotations.as_matrix(), trajectory.positions_m)

    @staticmethod
    def from_matrices(matrices: np.ndarray) -> Poses:
        return Poses(matrices[:, :, :3].copy(), matrices[:, :, 3].copy())

    @property
    def matrices(self) -> np.ndarray:
        """A new array (n, 3, 4), for a kernel."""
        return np.ascontiguousarray(np.concatenate([self.rotations, self.positions_m[:, :, None]], axis=2))

    @property
    def quats_xyzw(self) -> np.ndarray:
        return Rotation.from_matrix(self.rotations).as_quat()

    @property
    def steps(self) -> np.ndarray:
        """(n, 6): each position, then the rotation vector."""
        return np.hstack([self.positions_m, Rotation.from_matrix(self.rotations).as_rotvec()])

    def __len__(self) -> int:
        return len(self.positions_m)

    def strides(self, depth_m: float) -> np.ndarray:
        """(n - 1,): from each pose to the next, the turn or the shift as a share of that depth, whichever is more."""
        steps = (self.select(slice(-1)).inverse() @ self.select(slice(1, None))).steps
        return (lengths(steps) / (depth_m, 1.0)).max(axis=1)

    def at(self, stamps_ns: np.ndarray) -> Trajectory:
        return Trajectory(stamps_ns, self.positions_m, self.quats_xyzw)

    def pose(self, row: int) -> Pose:
        return Pose(self.rotations[row], self.positions_m[row])

    def select(self, rows: np.ndarray | slice) -> Poses:
        return Poses(self.rotations[rows], self.positions_m[rows])

    def joined(self, other: Poses) -> Poses:
        return Poses.from_matrices(np.concatenate([self.matrices, other.matrices]))

    def inverse(self) -> Poses:
        return Poses(self.rotations.transpose(0, 2, 1), -np.einsum("nji,nj->ni", self.rotations, self.positions_m))

    def __matmul__(self, other: Poses) -> Poses:
        """Row by row. A single pose on either side meets every row of the other."""
        shifts_m = (self.rotations @ other.positions_m[:, :, None])[:, :, 0]
        return Poses(self.rotations @ other.rotations, self.positions_m + shifts_m)
