"""The doubt of a faint view of a wall that has lately fitted the map badly.

One faint frame cannot tell a contraction from its own noise, and now and then its few matches fit a pose that is far
off as if the wall were rigid. A contraction misfits frame after frame, and does not vanish from one to the next.
"""

import math
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.tracking.alignment import Alignment


@dataclass(frozen=True)
class UnrestSettings:
    """Misfits are shares of the depth in view. These were set on simulated capsules that lie in turbid fluid."""

    # The running mean is over this time, of misfits up to the largest.
    mean_s: float = 1.5
    largest: float = 0.015
    # A pose may be off by this many times that mean, before its frame's own doubt.
    pose_factor: float = 2.3


UNREST = UnrestSettings()


class Unrest:
    """It outlasts a lost track, and stands still meanwhile."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._mean: float | None = None
        self._depth_m = 0.0

    @property
    def covariance(self) -> np.ndarray:
        """Of a pose step."""
        depth_m = self._depth_m
        return np.diag(np.square(UNREST.pose_factor * (self._mean or 0.0) * np.array([depth_m] * 3 + [1.0] * 3)))

    def follow(self, alignment: Alignment, period_s: float) -> None:
        self._depth_m = float(alignment.camera_T_world.apply(alignment.points_m.mean(axis=0))[2])
        misfit = min(alignment.misfit_m / self._depth_m, UNREST.largest)
        kept = 0.0 if self._mean is None else math.exp(-period_s / UNREST.mean_s)
        self._mean = misfit + kept * ((self._mean or 0.0) - misfit)
