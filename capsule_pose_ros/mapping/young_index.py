"""An index of patches whose depths are still in doubt."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.patches import Patches, PatchIndex, widen_in_depth


class YoungIndex(PatchIndex):
    """`depth_sigmas` (n,) are the patches' deviations along their lines of sight, as shares of the distance.

    Unless its matches allow for that, a guessed depth would pull on the pose, and pass for a wall that has moved. So
    would a patch that was cut from noise or sheen, so matches are weighed by their `trusts` against the frame's best.
    """

    def __init__(self, patches: Patches, view: CameraModel, depth_sigmas: np.ndarray, trusts: np.ndarray) -> None:
        super().__init__(patches, view)
        self._depth_sigmas, self._weights = depth_sigmas, np.sqrt(trusts)

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        _weigh(matches, self._weights[rows])
        super().widen(matches, rows, camera_T_world)
        patches, projection = self.patches, self._matrix @ camera_T_world.matrix
        widen_in_depth(matches, rows, projection, patches.points_m, patches.sights, self._depth_sigmas)


@kernel
def _weigh(matches: np.ndarray, weights: np.ndarray) -> None:
    """Those above the mean keep their full weight."""
    mean = weights.sum() / max(len(weights), 1)
    for k in range(len(matches)):
        match, weight = matches[k], min(weights[k] / mean, 1.0)
        match["xx"], match["xy"], match["yy"] = weight * match["xx"], weight * match["xy"], weight * match["yy"]
