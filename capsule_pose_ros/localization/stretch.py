"""Notices that the wall is stretched as a whole, as by a breath or a very broad bend.

Such a wall moves far more than it changes its shape, and that move looks just like one of the camera. All that a view
shows of it is a slight, even strain. The wall is held somewhere out of sight, so the strain tells how far it has gone.
"""

import math
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.tracking.alignment import Alignment
from capsule_pose_ros.tracking.forecast import Basis
from capsule_pose_ros.tracking.nonrigid import fit_strain


@dataclass(frozen=True)
class StretchSettings:
    """These were set on a simulated stomach that breathes, sways, or is bent by waves of 26 cm."""

    # A wall whose displacement is under this share of the depth is not looked at. Others are, this often.
    least_share: float = 0.0005
    period_s: float = 0.19
    # A look counts by its lead, less what a rigid wall has by chance, and up to the most.
    chance_lead: float = 1.0
    most_lead: float = 5.0
    # The evidence fades over this time. It begins to be believed at this lead, and is at twice that.
    memory_s: float = 10.0
    telling_lead: float = 2.5
    # The wall has moved by its strain times this many depths, as a deviation on each axis.
    held_depths: float = 7.0
    # Many views hide a strain, so it is a root mean square over this time, which spans a breath.
    fading_s: float = 4.0


STRETCH = StretchSettings()
SHIFTS = np.diag(np.repeat([1.0, 0.0], 3))


class Stretch:
    def __init__(self, matrix: np.ndarray, depth_m: float) -> None:
        self._matrix, self._depth_m = matrix, depth_m
        self.reset()

    def reset(self) -> None:
        self._lead = self._squared_strain = self._unseen_s = 0.0

    @property
    def covariance(self) -> np.ndarray:
        """Of a pose step, for the wall in view that has moved as one piece."""
        belief = min(max(self._lead / STRETCH.telling_lead - 1, 0.0), 1.0)
        return (belief * STRETCH.held_depths * self._depth_m) ** 2 * self._squared_strain * SHIFTS

    def follow(self, alignment: Alignment, period_s: float) -> None:
        self._lead *= math.exp(-period_s / STRETCH.memory_s)
        self._squared_strain *= math.exp(-period_s / STRETCH.fading_s)
        self._unseen_s -= period_s
        if alignment.basis is not Basis.WHOLE:
            self._lead = max(self._lead - STRETCH.most_lead, -STRETCH.most_lead)
        elif self._unseen_s <= 0 and alignment.moved_m > STRETCH.least_share * self._depth_m:
            seen = alignment.camera_T_world, alignment.points_m, alignment.matches
            strain, lead = fit_strain(self._matrix, *seen, self._depth_m)
            self._lead = max(self._lead + min(lead - STRETCH.chance_lead, STRETCH.most_lead), -STRETCH.most_lead)
            self._squared_strain += (lead > 0) * strain**2 * STRETCH.period_s / STRETCH.fading_s
            self._unseen_s = STRETCH.period_s
