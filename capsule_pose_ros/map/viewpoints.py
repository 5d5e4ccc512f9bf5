"""The doubt that comes of leaving the views that a map was made from.

Held-back frames lie beside mapped ones, so they do not show how the map's frame drifts from the lab's farther off. A
map bends, so that drift grows in step with the distance. Many views average it out, and among them there is little.
"""

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel

# The drift of a map from one view, as far off as the views are spread: in shares of the depth, and in radians. These
# were set on real video of a colon phantom.
DRIFT = np.repeat([0.08, 0.03], 3)


class Viewpoints:
    """A view is its position, and the point that it looks at from `depth_m` away. Its roll does not count."""

    def __init__(self, world_T_cameras: np.ndarray, depth_m: float) -> None:
        """(n, 3, 4), or none for a model that has not kept them."""
        self._depth_m = depth_m
        places_m = self._places_m(world_T_cameras)
        self._columns = places_m.T.astype(np.float32, order="C")
        scatter_m2 = places_m.var(axis=0).sum() * len(places_m) if len(places_m) else 0.0
        self._per_m2 = np.diag(np.square(DRIFT * np.repeat([depth_m, 1.0], 3))) / (scatter_m2 or np.inf)

    def covariance(self, world_T_camera: Pose) -> np.ndarray:
        return self._per_m2 * _nearest_m(self._columns, self._places_m(world_T_camera.matrix)) ** 2

    def _places_m(self, world_T_cameras: np.ndarray) -> np.ndarray:
        positions_m = world_T_cameras[..., 3]
        return np.concatenate([positions_m, positions_m + self._depth_m * world_T_cameras[..., 2]], axis=-1)


@kernel
def _nearest_m(columns: np.ndarray, place_m: np.ndarray) -> float:
    """The distance to the nearest of the places (6, n), or 0 if there is none. A tree is slower for so few."""
    squares = np.zeros(columns.shape[1], np.float32)
    for j, at in enumerate(place_m.astype(np.float32)):
        for k in range(len(squares)):
            squares[k] += (columns[j, k] - at) ** 2
    # Floats that are not negative have the order of their bits, and only the minimum of integers vectorizes.
    return np.sqrt(np.int32(squares.view(np.int32).min()).view(np.float32)) if len(squares) else 0.0
