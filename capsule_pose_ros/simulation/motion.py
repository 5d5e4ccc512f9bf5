"""Endless, smooth paths through the stomach."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose, unit
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.simulation.noise import Wander
from capsule_pose_ros.simulation.stomach import RINGS, SPOKES, Stomach, inward_normals

MOTIONS = ("steered", "tumbling", "lying", "rod")
# The part of the stomach's length, and of its radius, where a capsule has room.
STATION_RANGE = (0.11, 0.88)
RADIAL_REACH = 0.55
ROD_REACH = 0.2
ROUND_TRIP_S = 43.0
# A lying capsule bridges the folds. Its lens is its radius above a wall that is smoothed over this many vertices.
CAPSULE_RADIUS_M = 0.0058
BRIDGED_VERTICES = 3.0
# How far it is dragged up the sides, as a share of the way round.
CLIMB = 0.14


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
    `lying`: it is dragged over the floor. It looks along the wall, nods, and rolls freely about its own axis.
    `rod`: it turns like `tumbling`, but keeps to the middle, and so never sees the wall from close by.
    """

    def __init__(self, stomach: Stomach, seed: int = 0, motion: str = "steered") -> None:
        if motion not in MOTIONS:
            raise InputError(f"There is no motion called '{motion}'. Choose one of: {', '.join(MOTIONS)}.")
        rng = np.random.default_rng([seed, MOTIONS.index(motion)])
        self._stomach, self._tumbling = stomach, motion in ("tumbling", "rod")
        self._reach = ROD_REACH if motion == "rod" else RADIAL_REACH
        self._starts = rng.uniform(0, 2 * np.pi, 4)
        self._spins_rad_s = rng.choice([-1, 1], 3) * rng.uniform(0.25, 0.35, 3)
        self._drifts = [Wander(rng, 0.02, 0.16) for _ in range(3)]
        self._turns = [Wander(rng, 0.02, 0.16) for _ in range(3)]
        self._wobbles = [Wander(rng, 0.3, 1.6) for _ in range(3)]
        self._pace = Wander(rng, 0.05, 0.4)
        self._floor = _bridged_wall(stomach) if motion == "lying" else None

    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory:
        times_s = stamps_ns * 1e-9
        stations = self._stations(times_s)
        if self._floor is None:
            positions_m, world_R_link = self._floating_m(times_s, stations), self._world_R_link(times_s)
        else:
            positions_m, world_R_link = self._lying(times_s, stations, self._floor)
        return Trajectory(
            stamps_ns, positions_m, (world_R_link * Rotation.from_matrix(LINK_T_OPTICAL.rotation)).as_quat()
        )

    def _stations(self, times_s: np.ndarray) -> np.ndarray:
        sweep = np.sin(2 * np.pi * times_s / ROUND_TRIP_S + self._starts[3] + 0.15 * self._drifts[0](times_s))
        # Between a sine and a triangle: it turns smoothly without lingering at the ends.
        return np.interp(np.arcsin(0.9 * sweep) / np.arcsin(0.9), (-1, 1), STATION_RANGE)

    def _floating_m(self, times_s: np.ndarray, stations: np.ndarray) -> np.ndarray:
        sideways, upwards = (drift(times_s) for drift in self._drifts[1:])
        reach = self._reach / np.sqrt(1 + sideways**2 + upwards**2)
        return self._stomach.squeezed_m(
            self._stomach.point_m(stations, reach * sideways, reach * upwards), stations, times_s
        )

    def _lying(self, times_s: np.ndarray, stations: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, Rotation]:
        stomach = self._stomach
        rings = np.interp(stations, stomach.ring_stations, np.arange(RINGS))
        spokes = SPOKES * (0.75 + CLIMB * np.tanh(0.7 * self._drifts[1](times_s)))
        under = np.column_stack([ndimage.map_coordinates(each, [rings, spokes], prefilter=False) for each in floor])
        up = unit(under[:, 3:])
        # A small stomach has no room for the whole capsule.
        height_m = CAPSULE_RADIUS_M * min(stomach.anatomy.size, 1.0)
        positions_m = stomach.moved_m(under[:, :3], stations, times_s) + height_m * up
        left = unit(np.cross(up, [1.0, 0.0, 0.0]))
        world_R_floor = Rotation.from_matrix(np.stack([np.cross(left, up), left, up], axis=2))
        turns, wobble = (np.column_stack([each(times_s) for each in group]) for group in (self._turns, self._wobbles))
        angles = self._starts[:3] + 1.1 * self._spins_rad_s * times_s[:, None] + (0.65, 0, 1.0) * turns
        angles[:, 1] = 0.3 * np.tanh(0.7 * turns[:, 1])
        return positions_m, world_R_floor * Rotation.from_euler("ZYX", angles + 0.012 * wobble)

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


def _bridged_wall(stomach: Stomach) -> np.ndarray:
    """(6, RINGS, SPOKES + 1): the wall as it carries a capsule, and the normal of a still broader stretch of it."""
    near_m, broad_m = (
        ndimage.gaussian_filter(stomach.wall_m, (sigma, sigma, 0), mode="nearest")
        for sigma in (BRIDGED_VERTICES, 3 * BRIDGED_VERTICES)
    )
    return np.moveaxis(np.concatenate([near_m, inward_normals(broad_m)], axis=2), 2, 0).copy()
