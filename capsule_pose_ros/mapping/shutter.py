"""Learns a rolling shutter's readout time from a growing map. Left out, it bends the map by degrees in each turn."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.mapping.growth_settings import SHUTTER
from capsule_pose_ros.vision.shutter import RowTimes


class Shutter:
    """That of the camera whose frames are resampled into `view`. `readout_s` starts from its calibration's.

    `sigma_s` is its deviation. A calibration that gives a readout is trusted until the frames contradict it.
    """

    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        self._camera, self.row_times = camera, RowTimes(camera, view)
        self.readout_s, self.sigma_s = camera.readout_s, 0.0 if camera.readout_s else SHUTTER.usual_error_s / 2**0.5
        self._weight = self._sum_s = self._best_weight = 0.0

    @property
    def lens(self) -> CameraModel:
        return replace(self._camera, readout_s=self.readout_s)

    @property
    def is_known(self) -> bool:
        """Whether more windows would tell nothing new."""
        return self._weight**0.5 > SHUTTER.enough_weight / SHUTTER.least_sigma_s**2

    def shifts_px(self, points_m: np.ndarray, rate: np.ndarray) -> np.ndarray:
        """How far (n, 2) it displaces points in the frame of a camera that makes that pose step in a second."""
        if not self.readout_s:
            return np.zeros((len(points_m), 2))
        return self.row_times.shifts_px(points_m, self.readout_s * rate)

    def learn(self, shortfall_s: float, weight: float) -> None:
        """One window asks for a readout that is `shortfall_s` longer, with that inverse variance.

        The calibration is either right, or off by about `SHUTTER.usual_error_s`. The result is the mean of both cases.
        """
        given_s = self._camera.readout_s
        self._weight, self._best_weight = self._weight + weight**2, max(self._best_weight, weight)
        self._sum_s += weight**2 * (self.readout_s + shortfall_s - given_s)
        error_s = self._sum_s / self._weight
        variance = SHUTTER.sigma_factor**2 / self._best_weight + SHUTTER.least_sigma_s**2
        gain = 1 / (1 + variance / SHUTTER.usual_error_s**2)
        is_off = expit((gain * error_s**2 / variance + np.log1p(-gain + 1e-12)) / 2)
        change_s = float(is_off * gain * error_s)
        spread = is_off * gain * (variance + (1 - is_off) * gain * error_s**2)
        self.sigma_s = min(self.sigma_s, float(spread**0.5))
        self.readout_s = given_s + change_s * (abs(change_s) > SHUTTER.least_sigma_s)
