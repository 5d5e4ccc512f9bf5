"""Rigid transforms. `a_T_b` is the pose of b in a, so that `a_T_c = a_T_b @ b_T_c`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError

UNTURNED = np.eye(3)


@dataclass(frozen=True, eq=False)
class Pose:
    """A 3x3 rotation matrix and a position in metres.

    Every published pose waits for these methods. So `quat_xyzw` is in plain floats, where SciPy takes ten times as
    long, and products use `dot`, which takes half as long as `@`.
    """

    rotation: np.ndarray
    position_m: np.ndarray

    @staticmethod
    def identity() -> Pose:
        return Pose(UNTURNED.copy(), np.zeros(3))

    @staticmethod
    def from_quat(position_m: ArrayLike, quat_xyzw: ArrayLike) -> Pose:
        return Pose(Rotation.from_quat(quat_xyzw).as_matrix(), np.array(position_m, float))

    @staticmethod
    def from_rotvec(position_m: ArrayLike, rotvec_rad: ArrayLike) -> Pose:
        return Pose(Rotation.from_rotvec(rotvec_rad).as_matrix(), np.array(position_m, float))

    @staticmethod
    def from_matrix(matrix: np.ndarray) -> Pose:
        return Pose(matrix[:3, :3].copy(), matrix[:3, 3].copy())

    @property
    def matrix(self) -> np.ndarray:
        """3x4: the rotation, then the position."""
        matrix = np.empty((3, 4))
        matrix[:, :3], matrix[:, 3] = self.rotation, self.position_m
        return matrix

    @property
    def quat_xyzw(self) -> np.ndarray:
        (a, b, c), (d, e, f), (g, h, i) = self.rotation.tolist()
        # Each row is the quaternion times one of its own components. The largest one is the most exact.
        rows = (
            (1 + a - e - i, b + d, c + g, h - f),
            (b + d, 1 - a + e - i, f + h, c - g),
            (c + g, f + h, 1 - a - e + i, d - b),
            (h - f, c - g, d - b, 1 + a + e + i),
        )
        row = rows[max(range(4), key=lambda index: rows[index][index])]
        return np.array(row) / math.hypot(*row)

    @property
    def rotvec_rad(self) -> np.ndarray:
        return Rotation.from_matrix(self.rotation).as_rotvec()

    def inverse(self) -> Pose:
        return Pose(self.rotation.T.copy(), -self.position_m.dot(self.rotation))

    def orthonormal(self) -> Pose:
        """Without the rounding errors that a long chain of products leaves in the rotation."""
        return Pose(self.rotation @ (1.5 * np.eye(3) - 0.5 * self.rotation.T @ self.rotation), self.position_m)

    def apply(self, points_m: np.ndarray) -> np.ndarray:
        """Takes points of shape (..., 3) from frame b to frame a."""
        return points_m @ self.rotation.T + self.position_m

    def rotate_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Takes covariances (..., 6, 6) of two vectors, such as a shift and a turn, from the axes of b to a's."""
        both = np.zeros((6, 6))
        both[:3, :3] = both[3:, 3:] = self.rotation
        return both @ covariance @ both.T

    def __matmul__(self, other: Pose) -> Pose:
        return Pose(self.rotation.dot(other.rotation), self.rotation.dot(other.position_m) + self.position_m)


def eyes_m(cameras_T_world: np.ndarray) -> np.ndarray:
    """The positions (..., 3) in the world of cameras given as (..., 3, 4) matrices."""
    return -np.einsum("...ji,...j->...i", cameras_T_world[..., :3], cameras_T_world[..., 3])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors (..., 3) scaled to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


# REP 103: the body is x forward, y left, z up; the optical frame is x right, y down, z forward.
LINK_T_OPTICAL = Pose(np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]), np.zeros(3))

# (x, y, z) becomes (x, -z, y): a rotation, where a swap of axes would be a mirror image.
Z_UP_T_Y_UP = Pose(np.array([[1.0, 0.0, 0.0], [0.0, 0.0, -1.0], [0.0, 1.0, 0.0]]), np.zeros(3))


def z_up_T_world(up_axis: str) -> Pose:
    """From a mocap world with that up axis to the Z-up one that ROS expects."""
    if up_axis.lower() not in ("y", "z"):
        raise InputError(f"The up axis is `{up_axis}`. Use y or z, as set in Motive.")
    return Z_UP_T_Y_UP if up_axis.lower() == "y" else Pose.identity()
