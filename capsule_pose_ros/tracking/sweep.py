"""Follows what a rolling shutter does to a moving camera's frames, and learns its readout time from them."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.resection import step_between
from capsule_pose_ros.vision.shutter import RowTimes, cell_at, flow


@dataclass(frozen=True)
class SweepSettings:
    # Over a longer time between frames, the mean velocity says little of that within the frame.
    longest_period_s: float = 0.4
    # The acceleration counts in full once frames are this many readouts apart. Before that, its noise would feed back.
    accelerating_readouts: float = 3.0
    # The evidence on the readout fades over this time, and a new piece of it comes only this often.
    memory_s: float = 30.0
    independent_s: float = 0.2
    # Frames that were aligned with a readout far from the true one fall short of it. So at first, the evidence fades
    # over this share of the time for which it has come.
    young_share: float = 0.5
    # The calibration's readout serves until the frames contradict it by this many deviations.
    sure_sigmas: float = 3.0
    # The evidence is young for this long. Few sensors read from the bottom up, so until then, that takes this many.
    patience_s: float = 0.5
    upward_sigmas: float = 5.0
    # A shutter explains every frame, and a wall that sways mimics one only now and then. So the calibration's readout
    # is not given up while the frames that no readout explains have this share, which takes in each frame at this rate.
    unexplained_share: float = 0.15
    unexplained_rate: float = 0.05
    # A frame that asks for a longer one shows something else, such as a wall that sways.
    longest_readout_s: float = 0.05
    # A readout that differs by less is not worth the work.
    least_change_s: float = 0.001
    # A wall that moves mimics up to this much more, for seconds on end.
    mimicked_s: float = 0.008


SWEEP = SweepSettings()


class Sweep:
    """Is told of each frame: `advance` before it is aligned, and `follow` if it was."""

    def __init__(self, camera: CameraModel, view: CameraModel) -> None:
        self.row_times, self._matrix = RowTimes(camera, view).table, view.matrix
        self._given_s = camera.readout_s
        self.reset()

    def reset(self) -> None:
        self.readout_s = self._given_s
        # Weighted sums over the frames: of 1, of the readout that each gives, of its square, and of its doubt.
        self._sums, self._watched_s, self._unexplained = np.zeros(4), 0.0, 0.0
        self.forget_track()

    @property
    def is_young(self) -> bool:
        """Whether only the first few frames have told of the readout."""
        return self._watched_s < SWEEP.patience_s

    def forget_track(self) -> None:
        self._last_T_world: Pose | None = None
        self._last_rate: np.ndarray | None = None
        self._elapsed_s = self._last_step_s = self._unlearned_s = 0.0

    def assume(self, readout_s: float) -> None:
        """In place of the calibration's readout."""
        self.readout_s = readout_s if self.readout_s == self._given_s else self.readout_s
        self._given_s = readout_s

    def move(self, new_T_old: Pose) -> None:
        """The world has moved around the camera."""
        self._last_T_world = self._last_T_world and self._last_T_world @ new_T_old.inverse()

    def advance(self, period_s: float) -> None:
        self._elapsed_s += period_s
        if not 0 < self._elapsed_s <= SWEEP.longest_period_s:
            self.forget_track()

    @property
    def speed_m_s(self) -> float:
        """Between the last two frames."""
        return 0.0 if self._last_rate is None else float(np.linalg.norm(self._last_rate[:3]))

    def rate(self, camera_T_world: Pose) -> np.ndarray:
        """Pose steps a second (6,) at this frame, if that is its pose. Zero for the first frame of a track."""
        if self._last_T_world is None:
            return np.zeros(6)
        mean = step_between(self._last_T_world, camera_T_world) / self._elapsed_s
        if self._last_rate is None:
            return mean
        share = self._elapsed_s / max(self._elapsed_s, SWEEP.accelerating_readouts * abs(self.readout_s))
        return mean + share * (mean - self._last_rate) * self._elapsed_s / (self._elapsed_s + self._last_step_s)

    def shifts_px(self, camera_T_world: Pose, points_m: np.ndarray) -> np.ndarray:
        """How far (n, 2) from their places at that pose the shutter puts points of the world."""
        if not self.readout_s:
            return np.zeros((len(points_m), 2))
        sweep = self.readout_s * self.rate(camera_T_world)
        return _shifts_px(self._matrix, camera_T_world.matrix, points_m, self.row_times, sweep)

    def follow(self, camera_T_world: Pose, shortfall_s: float, weight: float, wall_moves: bool = False) -> None:
        """The frame's matches ask for a readout that is `shortfall_s` longer, with that inverse variance."""
        if self._last_T_world is not None:
            self._last_rate = step_between(self._last_T_world, camera_T_world) / self._elapsed_s
            self._unlearned_s += self._elapsed_s
            is_explained = weight and abs(self.readout_s + shortfall_s) < SWEEP.longest_readout_s
            self._unexplained += SWEEP.unexplained_rate * (bool(shortfall_s and not weight) - self._unexplained)
            if is_explained and (self._unexplained < SWEEP.unexplained_share or self.readout_s != self._given_s):
                self._learn(self.readout_s + shortfall_s, weight, wall_moves * SWEEP.mimicked_s)
        self._last_T_world, self._last_step_s, self._elapsed_s = camera_T_world, self._elapsed_s, 0.0

    def _learn(self, readout_s: float, weight: float, doubt_s: float) -> None:
        """The frames' own scatter counts too, since a moving wall misleads them by more than their noise."""
        elapsed_s, self._unlearned_s = self._unlearned_s, 0.0
        share = min(elapsed_s / SWEEP.independent_s, 1.0)
        self._watched_s += share * SWEEP.independent_s
        memory_s = min(SWEEP.young_share * max(self._watched_s, 2 * SWEEP.patience_s), SWEEP.memory_s)
        self._sums = np.exp(-elapsed_s / memory_s) * self._sums + share * weight * np.array(
            [1, readout_s, readout_s**2, doubt_s]
        )
        total = self._sums[0] + 1e-9
        mean_s, square = self._sums[1] / total, self._sums[2] / total
        variance = max(1 / total, (square - mean_s**2) * SWEEP.independent_s / (2 * memory_s))
        sigmas = SWEEP.upward_sigmas if self.is_young and mean_s < 0 else SWEEP.sure_sigmas
        least_s = max(sigmas * variance**0.5, SWEEP.least_change_s) + self._sums[3] / total
        self.readout_s = float(mean_s) if abs(mean_s - self._given_s) > least_s else self._given_s


@kernel
def _shifts_px(
    matrix: np.ndarray, camera_T_world: np.ndarray, points_m: np.ndarray, row_times: np.ndarray, sweep: np.ndarray
) -> np.ndarray:
    shifts_px, m, focal_px = np.zeros((len(points_m), 2)), camera_T_world, matrix[0, 0]
    for k, (a, b, c) in enumerate(points_m):
        near = 1 / (m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3])
        x = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]) * near
        y = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]) * near
        across, down = flow(x, y, near, sweep)
        # The row in which a point is read depends on the shift itself.
        for _ in range(2):
            column, row = cell_at(
                row_times, focal_px * x + matrix[0, 2] + shifts_px[k, 0], focal_px * y + matrix[1, 2] + shifts_px[k, 1]
            )
            time = row_times[row, column] * focal_px
            shifts_px[k, 0], shifts_px[k, 1] = time * across, time * down
    return shifts_px
