"""Solvers without the checks that the product puts around them, for comparing methods as they were published."""

import numpy as np

from capsule_pose_ros.core.estimate import Fix, Localization, Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.score import NEAR
from capsule_pose_ros.localization.tracker import Solver
from capsule_pose_ros.posenet.solver import PosenetSolver


class Alone:
    """A solver with none of the `Localizer`'s checks around it."""

    tolerances = NEAR

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    def localize(self, frame: Frame) -> Localization:
        fix = self._solver.solve(frame.image_bgr, None)
        return (
            Localization(frame.stamp_ns, fix)
            if isinstance(fix, Reason)
            else Localization(frame.stamp_ns, Reason.RECOGNIZED, fix)
        )


class Ungated(PosenetSolver):
    """As in the paper, every frame gets a pose."""

    def solve(self, image_bgr: np.ndarray, guess: Pose | None) -> Fix:
        return Fix(self.regress(self.preprocess(image_bgr)).world_T_camera, np.eye(6))
