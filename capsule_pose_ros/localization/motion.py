"""What the last two fixes say about the next one."""

import cv2
import numpy as np

from capsule_pose_ros.core.estimate import SIGMAS_95_3DOF, Fix, Tolerances
from capsule_pose_ros.core.pose import Pose

# An older fix says nothing about where the capsule is now.
MEMORY_S = 0.35
# A fix is a jump when it misses the prediction by more than these tolerances, and as many again for each second.
JUMP_TOLERANCES = 2.0
JUMP_TOLERANCES_PER_S = 30.0


class Motion:
    """Constant velocity. It never smooths a pose: that would add lag, and tie one frame's error to the next."""

    def __init__(self, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        self._last: tuple[int, Fix] | None = None
        self._twist: np.ndarray | None = None
        self._twist_covariance: np.ndarray | None = None

    def predict(self, stamp_ns: int) -> Pose | None:
        if self._last is None or (elapsed_s := (stamp_ns - self._last[0]) * 1e-9) > MEMORY_S:
            return None
        if self._twist is None:
            return self._last[1].world_T_camera
        step = self._twist * elapsed_s
        return self._last[1].world_T_camera @ Pose(cv2.Rodrigues(step[3:])[0], step[:3])

    def follow(self, stamp_ns: int, fix: Fix) -> bool:
        """Takes in a fix. False for an impossible jump; if the jump was real, the next fix agrees with this one."""
        predicted, last = self.predict(stamp_ns), self._last
        self._last, self._twist, self._twist_covariance = (stamp_ns, fix), None, None
        if predicted is None or last is None:
            return True
        elapsed_s = (stamp_ns - last[0]) * 1e-9
        covariance = fix.covariance + last[1].covariance
        miss, variances = _step(predicted, fix.world_T_camera), covariance.diagonal()
        allowed = JUMP_TOLERANCES + JUMP_TOLERANCES_PER_S * elapsed_s
        for part, tolerance in ((slice(3), self._tolerances.position_m), (slice(3, 6), self._tolerances.rotation_rad)):
            if np.linalg.norm(miss[part]) > allowed * tolerance + SIGMAS_95_3DOF * np.sqrt(variances[part].max()):
                return False
        if elapsed_s > 0:
            self._twist = -_step(fix.world_T_camera, last[1].world_T_camera) / elapsed_s
            self._twist_covariance = fix.world_T_camera.inverse().rotate_covariance(covariance) / elapsed_s**2
        return True

    def twist(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The velocity between the last two fixes along the camera's axes, and its covariance."""
        return self._twist, self._twist_covariance


def _step(start: Pose, end: Pose) -> np.ndarray:
    """Translation and rotation vector along the axes of `start`. OpenCV does this ten times as fast as SciPy."""
    turn_rad = cv2.Rodrigues(start.rotation.T @ end.rotation)[0][:, 0]
    return np.concatenate([(end.position_m - start.position_m) @ start.rotation, turn_rad])
