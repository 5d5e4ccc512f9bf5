"""How much the wall moves while a map of it grows."""

import numpy as np

from capsule_pose_ros.mapping.growth_settings import SWAY
from capsule_pose_ros.tracking.alignment import Alignment


class LiveSway:
    """It outlasts a piece of map: the first frames of the next would take the wall's movement for its shape."""

    def __init__(self) -> None:
        self._mean = 0.0

    @property
    def share(self) -> float:
        """Of the depth, beyond what a rigid wall shows."""
        return max(self._mean - SWAY.usual, 0.0)

    def follow(self, alignment: Alignment, depth_m: float, solid_share: float, period_s: float) -> None:
        """Takes in a frame, of whose landmarks that share has more than a guessed depth. The others mimic a sway."""
        clarity = solid_share * min(alignment.support / SWAY.clear_support, 1.0) ** SWAY.clarity_power
        change = clarity * min(alignment.displacement_m / depth_m, SWAY.largest) - self._mean
        self._mean += min(period_s / (SWAY.rising_s if change > 0 else SWAY.falling_s), 0.5) * change

    def variances(self, depth_m: float) -> np.ndarray:
        """Those (6,) that the wall's present displacement adds to a pose."""
        return (SWAY.pose_factor * self.share) ** 2 * np.array([depth_m**2] * 3 + [1.0] * 3)
