"""Gives a pose, covariance and velocity for `capsule_link`, in place of the optical frame."""

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.parameters import SharedParameters


class Mounting:
    """Where the camera sits in the capsule."""

    def __init__(self, settings: SharedParameters) -> None:
        turn = Rotation.from_euler("xyz", settings.camera_rpy_rad).as_matrix()
        self.link_T_camera = Pose(turn, np.array(settings.camera_xyz_m)) @ LINK_T_OPTICAL
        self.camera_T_link = self.link_T_camera.inverse()
        self.has_lever = any(settings.camera_xyz_m)
        self._adjoint = _lever(-self.link_T_camera.position_m) @ np.kron(np.eye(2), self.link_T_camera.rotation)

    def pose(self, fix: Fix) -> tuple[Pose, np.ndarray]:
        """`world_T_link`, and its covariance along the world's axes."""
        world_T_link = fix.world_T_camera @ self.camera_T_link
        return world_T_link, self._moved(fix.covariance, fix.world_T_camera, world_T_link)

    def camera(self, world_T_link: Pose, covariance: np.ndarray) -> tuple[Pose, np.ndarray]:
        """The other way: `world_T_camera` and its covariance, from the link's."""
        world_T_camera = world_T_link @ self.link_T_camera
        return world_T_camera, self._moved(covariance, world_T_link, world_T_camera)

    def twist(self, twist: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the camera's velocity along its own axes to the link's along its own."""
        return self._adjoint @ twist, self._adjoint @ covariance @ self._adjoint.T

    def _moved(self, covariance: np.ndarray, start: Pose, end: Pose) -> np.ndarray:
        if not self.has_lever:
            return covariance
        jacobian = _lever(end.position_m - start.position_m)
        return jacobian @ covariance @ jacobian.T


def mounting_message(settings: SharedParameters) -> bytes:
    """The TFMessage for /tf_static."""
    row = cdr.row_of(Mounting(settings).link_T_camera)
    return cdr.transforms(0, (settings.link_frame_id, settings.optical_frame_id, row))


def _lever(arm_m: np.ndarray) -> np.ndarray:
    """Takes a small shift and turn (6,) at one point of a rigid body to those at the point `arm_m` further on."""
    x, y, z = arm_m.tolist()
    jacobian = np.eye(6)
    jacobian[:3, 3:] = [[0.0, z, -y], [-z, 0.0, x], [y, -x, 0.0]]
    return jacobian
