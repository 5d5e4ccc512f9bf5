"""An index of patches whose depths are still in doubt."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.vision.patches import Patches, PatchIndex, widen_in_depth


class YoungIndex(PatchIndex):
    """`depth_sigmas` (n,) are the patches' deviations along their lines of sight, as shares of the distance.

    Unless its matches allow for that, a guessed depth would pull on the pose, and pass for a wall that has moved.
    """

    def __init__(self, patches: Patches, view: CameraModel, depth_sigmas: np.ndarray) -> None:
        super().__init__(patches, view)
        self._depth_sigmas = depth_sigmas

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        super().widen(matches, rows, camera_T_world)
        patches, projection = self.patches, self._matrix @ camera_T_world.matrix
        widen_in_depth(matches, rows, projection, patches.points_m, patches.sights, self._depth_sigmas)
