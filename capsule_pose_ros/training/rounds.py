"""Runs the rounds of mapping on one set of keyframes, and between them corrects what they show of the cameras."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.map.reconstruction import Reconstruction, RigCamera
from capsule_pose_ros.mapping.lens_fit import CameraFit, fit_camera, with_fit
from capsule_pose_ros.mapping.mapper import MappingError, refine
from capsule_pose_ros.mapping.settings import LENSES
from capsule_pose_ros.mapping.stereo_scale import in_metres
from capsule_pose_ros.training.selection import load_pyramids, load_right_pyramids
from capsule_pose_ros.training.settings import REFINEMENT
from capsule_pose_ros.vision.view import working_view

UNSETTLED_LENS = (
    "no lens fits the images: its estimate does not settle. Run `capsule-pose calibrate camera`, check that the zoom "
    "and focus are fixed, and train again. A wall that moves looks the same."
)


class Rounds:
    """One for each of `radii`, and more while a lens is still changing. `pyramids` always suit the present lenses.

    With `stereo`, the runs' right camera gives the map its size in metres.
    """

    def __init__(self, frames: PosedFrames, view: CameraModel, radii: Sequence[int], stereo: bool = False) -> None:
        self._frames, self._view, self._radii, self.count = frames, view, list(radii), 0
        self.pyramids = load_pyramids(frames, view)
        self._right = next((run.right for run in frames.runs if stereo and run.right), None)
        self._right_pyramids: dict[int, np.ndarray] = {}
        # For each camera, by the number of its first run: the last fit, and whether its lens and readout have changed.
        cameras = [run.camera for run in frames.runs]
        self._fits: dict[int, CameraFit] = {}
        self._unsettled = {cameras.index(cameras[n]): (False, False) for n in np.unique(frames.run_numbers).tolist()}

    @property
    def remain(self) -> bool:
        return self.count < len(self._radii)

    @property
    def title(self) -> str:
        return f"Round {self.count}"

    @property
    def lens_shares(self) -> np.ndarray:
        """(2,): how far the doubt about the lenses leaves the poses in doubt, in depths and radians."""
        return np.linalg.norm([fit.shares for fit in self._fits.values()], axis=0)

    def next(self, reconstruction: Reconstruction) -> Reconstruction:
        radius, self.count = self._radii[self.count], self.count + 1
        current = replace(reconstruction, lenses=tuple(run.camera for run in self._frames.runs))
        unsettled = list(self._unsettled) if self.remain else []
        current = refine(current, self.pyramids, radius, 0, self._right_pyramids, keep_outliers=bool(unsettled))
        if self._right and len(current.cameras) == 1:
            second = RigCamera(working_view(self._right.camera), self._right.left_T_right)
            self._right_pyramids = load_right_pyramids(self._frames, self._right, second.view)
            current = replace(current, cameras=(*current.cameras, second))
            current = in_metres(current, self._right_pyramids).reconstruction(current)
        return reduce(self._recalibrated, unsettled, current)

    def _recalibrated(self, current: Reconstruction, number: int) -> Reconstruction:
        """Patches that a wrong lens keeps from fitting are dropped, so one fit shows only most of its error."""
        is_open = self._unsettled.pop(number)
        self._fits[number] = fit = fit_camera(current, current.lenses[number], LENSES.calibrated_sigma, is_open)
        if fit.chi2 < LENSES.settled_chi2:
            return current
        if fit.chi2 > REFINEMENT.refitted_chi2:
            self._unsettled[number] = bool(fit.error[:-1].any()), bool(fit.error[-1])
        if fit.chi2 > REFINEMENT.extended_chi2 and len(self._radii) < self.count + 2:
            if len(self._radii) >= REFINEMENT.max_rounds:
                raise MappingError(UNSETTLED_LENS)
            self._radii.append(self._radii[-1])
        corrected = with_fit(current, fit)
        self._frames = self._frames.with_cameras(corrected.lenses)
        if fit.error[:-1].any():
            self.pyramids = load_pyramids(self._frames, self._view)
        return corrected
