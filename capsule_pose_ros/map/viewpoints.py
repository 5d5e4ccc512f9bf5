"""How far a pose lies from those that the map was made from."""

import numpy as np
from scipy.spatial import cKDTree

from capsule_pose_ros.core.pose import Pose


class Viewpoints:
    """A view is its position, and the point that it looks at from `depth_m` away. Its roll does not count."""

    def __init__(self, world_T_cameras: np.ndarray, depth_m: float) -> None:
        """(n, 3, 4), or none for a model that has not kept them."""
        self._depth_m = depth_m
        places_m = self._places_m(world_T_cameras)
        self._tree = cKDTree(places_m)
        self._spread_m = float(np.sqrt(places_m.var(axis=0).sum())) if len(places_m) else 0.0

    def beyond(self, camera_T_world: Pose) -> float:
        """The distance to the nearest view, as a share of the views' RMS distance from their mean."""
        if not self._spread_m:
            return 0.0
        return float(self._tree.query(self._places_m(camera_T_world.inverse().matrix))[0]) / self._spread_m

    def _places_m(self, world_T_cameras: np.ndarray) -> np.ndarray:
        positions_m = world_T_cameras[..., 3]
        return np.concatenate([positions_m, positions_m + self._depth_m * world_T_cameras[..., 2]], axis=-1)
