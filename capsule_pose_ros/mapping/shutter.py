"""Learns a rolling shutter's readout time from a growing map. Left out, it bends the map by degrees in each turn."""

from capsule_pose_ros.mapping.growth_settings import SHUTTER


class Shutter:
    """`readout_s` is over the rows of the view. It starts from that of the calibration."""

    def __init__(self, given_s: float = 0.0) -> None:
        self.readout_s = self._given_s = given_s
        self._weight = self._sum_s = 0.0

    def learn(self, shortfall_s: float, weight: float) -> None:
        """One window asks for a readout that is `shortfall_s` longer, with that inverse variance."""
        self._weight = SHUTTER.kept_share * self._weight + SHUTTER.worth * weight
        self._sum_s = SHUTTER.kept_share * self._sum_s + SHUTTER.worth * weight * (self.readout_s + shortfall_s)
        mean_s = self._sum_s / self._weight
        is_sure = abs(mean_s - self._given_s) > max(SHUTTER.sure_sigmas * self._weight**-0.5, SHUTTER.least_change_s)
        self.readout_s = mean_s if is_sure else self._given_s
