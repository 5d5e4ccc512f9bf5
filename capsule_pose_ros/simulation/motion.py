"""Endless, smooth paths through the stomach."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.simulation.noise import Wander
from capsule_pose_ros.simulation.stomach import Stomach

MOTIONS = ("steered", "tumbling")
# The part of the stomach's length, and of its radius, where a capsule has room.
STATION_RANGE = (0.11, 0.88)
RADIAL_REACH = 0.55
ROUND_TRIP_S = 43.0


class CameraPath(ABC):
    """The optical frame's pose at any time. Times count from the start of the path."""

    @abstractmethod
    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory: ...

    def pose(self, time_s: float) -> Pose:
        return self.trajectory(np.array([round(time_s * 1e9)])).pose(0)


class CapsulePath(CameraPath):
    """The capsule sweeps from end to end while it looks around.

    `steered`: a magnet sets heading and pitch, and the capsule's weight holds its roll near level.
    `tumbling`: it turns about all three axes, about twice as fast, with bursts.
    """

    def __init__(self, stomach: Stomach, seed: int = 0, motion: str = "steered") -> None:
        if motion not in MOTIONS:
            raise InputError(f"There is no motion called '{motion}'. Choose one of: {', '.join(MOTIONS)}.")
        rng = np.random.default_rng([seed, MOTIONS.index(motion)])
        self._stomach, self._tumbling = stomach, motion == "tumbling"
        self._starts = rng.uniform(0, 2 * np.pi, 4)
        self._spins_rad_s = rng.choice([-1, 1], 3) * rng.uniform(0.25, 0.35, 3)
        self._drifts = [Wander(rng, 0.02, 0.16) for _ in range(3)]
        self._turns = [Wander(rng, 0.02, 0.16) for _ in range(3)]
        self._wobbles = [Wander(rng, 0.3, 1.6) for _ in range(3)]
        self._pace = Wander(rng, 0.05, 0.4)

    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory:
        times_s = stamps_ns * 1e-9
        rotations = self._world_R_link(times_s) * Rotation.from_matrix(LINK_T_OPTICAL.rotation)
        return Trajectory(stamps_ns, self._positions_m(times_s), rotations.as_quat())

    def _positions_m(self, times_s: np.ndarray) -> np.ndarray:
        along, sideways, upwards = (drift(times_s) for drift in self._drifts)
        sweep = np.sin(2 * np.pi * times_s / ROUND_TRIP_S + self._starts[3] + 0.15 * along)
        # Between a sine and a triangle: it turns smoothly without lingering at the ends.
        station = np.interp(np.arcsin(0.9 * sweep) / np.arcsin(0.9), (-1, 1), STATION_RANGE)
        reach = RADIAL_REACH / np.sqrt(1 + sideways**2 + upwards**2)
        return self._stomach.point_m(station, reach * sideways, reach * upwards)

    def _world_R_link(self, times_s: np.ndarray) -> Rotation:
        wobble = np.column_stack([wobble(times_s) for wobble in self._wobbles])
        if self._tumbling:
            times_s = times_s + 0.55 * self._pace(times_s)
        turns = np.column_stack([turn(times_s) for turn in self._turns])
        spun = self._starts[:3] + self._spins_rad_s * times_s[:, None]
        if self._tumbling:
            return Rotation.from_euler("ZYX", spun + 1.25 * turns + 0.02 * wobble)
        yaw, pitch, roll = spun[:, 0] + 0.7 * turns[:, 0], 1.4 * np.tanh(0.6 * turns[:, 1]), 0.12 * turns[:, 2]
        return Rotation.from_euler("ZYX", np.column_stack([yaw, pitch, roll]) + 0.008 * wobble)
