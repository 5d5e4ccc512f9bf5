"""Follows the left camera's pose in one map, by whichever camera can see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.formats.model_parts import PosenetModel
from capsule_pose_ros.localization.motion import Motion

# For each camera: its image, or why that cannot be used.
Images = Sequence[np.ndarray | Reason]


class Solver(Protocol):
    def solve(self, image_bgr: np.ndarray, guess: Pose | None, period_s: float) -> Fix | Reason:
        """The pose of the optical frame, or why there is none.

        `guess` is where recent motion would put it, and `period_s` the time since the last frame.
        """

    def anticipate(self, guess: Pose) -> None:
        """The next frame will probably come with that guess."""

    def reset(self) -> None:
        """Forgets all earlier frames."""

    def tolerate(self, tolerances: Tolerances) -> None:
        """These are the tolerances from now on."""


@runtime_checkable
class UsesPauses(Protocol):
    """A solver that has work for the time between a pose and the next frame."""

    def learn(self) -> None:
        """Nobody waits for the last frame's pose any more."""

    def rehearse(self, image_bgr: np.ndarray) -> None:
        """Is given the last image again, to bring its code and data back into the caches. It must change nothing."""


class Eye(NamedTuple):
    """One of the capsule's cameras, and where it sits."""

    camera: CameraModel
    left_T_eye: Pose

    def as_bgr(self, image: object, name: str) -> np.ndarray:
        """Refuses what is not a colour or grey image of this camera. `name` is for the message."""
        camera = self.camera
        if not isinstance(image, np.ndarray):
            raise InputError(f"The {name} is a {type(image).__name__}. Give a NumPy array, as `cv2.imread` returns.")
        if image.dtype != np.uint8:
            raise InputError(f"The {name} has the type {image.dtype}. Give uint8, with levels from 0 to 255.")
        if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
            raise InputError(
                f"The {name} has the shape {image.shape}. Give (height, width, 3) in BGR order, or (height, width)."
            )
        if image.shape[:2] != (camera.height, camera.width):
            raise InputError(
                f"The {name} has the shape {image.shape}, but the calibration is for {camera.width}x{camera.height}. "
                "Calibrate the camera at the size that it delivers."
            )
        return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)


class Tracker:
    """`solvers` has one for each eye, and `eye` is the number of the one that gave the last fix."""

    def __init__(self, model: Model, eyes: Sequence[Eye], tolerances: Tolerances, single_frame: bool = False) -> None:
        self.model, self._eyes = model, eyes
        self.solvers = _open_solvers(model, eyes, tolerances, single_frame)
        self._pausing = [solver for solver in self.solvers if isinstance(solver, UsesPauses)]
        self.reset()

    def reset(self) -> None:
        """Forgets all earlier frames."""
        for solver in self.solvers:
            solver.reset()
        self.motion, self.eye = Motion(self.model.card.tolerances), 0

    def solve(self, images: Images, guess: Pose | None, period_s: float) -> Fix | Reason:
        """The right camera is asked only if the left one has no pose. The reason is that of the first that is asked."""
        reasons = []
        for number, (eye, solver, image) in enumerate(zip(self._eyes, self.solvers, images, strict=True)):
            if isinstance(image, Reason):
                continue
            fix = solver.solve(image, guess @ eye.left_T_eye if guess and number else guess, period_s)
            if isinstance(fix, Fix):
                self.eye = number
                return _of_left(fix, eye.left_T_eye) if number else fix
            reasons.append(fix)
        return reasons[0]

    def learn(self) -> None:
        for solver in self._pausing:
            solver.learn()

    def anticipate(self) -> None:
        """Does what it can for the next frame before that comes, for the eye that tracks."""
        if guess := self.motion.predict_next():
            self.solvers[self.eye].anticipate(guess @ self._eyes[self.eye].left_T_eye if self.eye else guess)

    def rehearse(self, image_bgr: np.ndarray) -> None:
        """With the last image of the eye that tracks."""
        if self._pausing:
            self._pausing[self.eye].rehearse(image_bgr)
        self.motion.rehearse()


def _of_left(fix: Fix, left_T_eye: Pose) -> Fix:
    world_T_left = fix.world_T_camera @ left_T_eye.inverse()
    lever = np.eye(6)
    lever[:3, 3:] = np.cross(world_T_left.position_m - fix.world_T_camera.position_m, np.eye(3))
    return replace(fix, world_T_camera=world_T_left, covariance=lever @ fix.covariance @ lever.T)


def _open_solvers(model: Model, eyes: Sequence[Eye], tolerances: Tolerances, single_frame: bool) -> list[Solver]:
    """Imports one method only: the other's libraries would cost start-up time and memory."""
    if isinstance(model, PosenetModel):
        from capsule_pose_ros.posenet.solver import PosenetSolver

        return [PosenetSolver(model, eye.camera) for eye in eyes]
    from capsule_pose_ros.localization.map_solver import MapSolver

    left = MapSolver(model, eyes[0].camera, tolerances, single_frame)
    return [left, *(MapSolver(model, eye.camera, tolerances, single_frame, left.view) for eye in eyes[1:])]
