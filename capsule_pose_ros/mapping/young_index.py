"""An index of patches whose depths are still in doubt."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.patches import Patches, PatchIndex


class YoungIndex(PatchIndex):
    """`depth_sigmas` (n,) are the patches' deviations along their lines of sight, as shares of the distance.

    Unless its matches allow for that, a guessed depth would pull on the pose, and pass for a wall that has moved.
    """

    def __init__(self, patches: Patches, view: CameraModel, depth_sigmas: np.ndarray) -> None:
        super().__init__(patches, view)
        self._depth_sigmas = depth_sigmas

    def widen(self, matches: np.ndarray, rows: np.ndarray, camera_T_world: Pose) -> None:
        patches, projection = self.patches, self._matrix @ camera_T_world.matrix
        _widen(matches, rows, projection, patches.points_m, patches.sights, self._depth_sigmas)


@kernel
def _widen(
    matches: np.ndarray, rows: np.ndarray, p: np.ndarray, points_m: np.ndarray, sights: np.ndarray, sigmas: np.ndarray
) -> None:
    at, along = np.empty(3), np.empty(3)
    for k, row in enumerate(rows):
        for i in range(3):
            at[i], along[i] = p[i, 3], 0.0
            for j in range(3):
                at[i] += p[i, j] * points_m[row, j]
                along[i] += p[i, j] * sights[row, j] * sigmas[row]
        x, y, match = along[0] - at[0] / at[2] * along[2], along[1] - at[1] / at[2] * along[2], matches[k]
        a, b = match["xx"] * x + match["xy"] * y, match["xy"] * x + match["yy"] * y
        share = 1 / (1 + a * x + b * y)
        match["xx"] -= share * a * a
        match["xy"] -= share * a * b
        match["yy"] -= share * b * b
