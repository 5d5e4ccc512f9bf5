"""The doubt of a pose that a contraction has left without enough resting wall.

Such a fit leans on the last frame's wall and on the guess. If it leaves the guess, it may have slid, with the wall's
displacement making up the difference, and the next frames inherit that. This is common with a slow camera.
"""

import math
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.tracking.alignment import Alignment
from capsule_pose_ros.tracking.forecast import Basis


@dataclass(frozen=True)
class FootingSettings:
    """Misses are in radians and shares of the depth. These were set on simulated rings, at 2 to 15 frames/s."""

    # So many resting patches, in a view with this support, place a frame by themselves.
    min_resting: int = 25
    min_support: float = 0.4
    # The crest of a ring can pass for a faint view of a rigid wall, so those count for this long after a contraction.
    wary_s: float = 20.0
    # A guess usually misses by the first. A frame without one counts as missing by the second, and none as more.
    usual_miss: float = 0.015
    largest_miss: float = 0.2
    # This share of a further miss is the deviation of the slide, whose variance fades over this time.
    slid_share: float = 0.5
    fading_s: float = 0.5


FOOTING = FootingSettings()


class Footing:
    """Is told of each frame: `advance` before it is aligned, and `follow` if it was. It outlasts a lost track."""

    def __init__(self, depth_m: float) -> None:
        self._unit = np.diag(np.repeat([depth_m, 1.0], 3) ** 2)
        self.reset()

    def reset(self) -> None:
        self._variance = self._wary_s = 0.0

    @property
    def covariance(self) -> np.ndarray:
        """What this adds to a pose step."""
        return self._variance * self._unit

    def advance(self, period_s: float) -> None:
        self._variance *= math.exp(-period_s / FOOTING.fading_s)
        self._wary_s -= period_s

    def follow(self, alignment: Alignment, miss: float, contracts: bool) -> None:
        """`miss` is how far the pose is from its guess, and `contracts` says that the wall is known to."""
        self._wary_s = FOOTING.wary_s if contracts else self._wary_s
        is_clear = alignment.support >= FOOTING.min_support
        if alignment.basis is Basis.WHOLE:
            is_firm = is_clear or self._wary_s <= 0
        else:
            is_firm = is_clear and alignment.basis is Basis.RESTING and len(alignment.rows) >= FOOTING.min_resting
        excess = max(min(miss, FOOTING.largest_miss) ** 2 - FOOTING.usual_miss**2, 0.0)
        self._variance = 0.0 if is_firm else self._variance + FOOTING.slid_share**2 * excess
