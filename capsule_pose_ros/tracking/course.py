"""Where the camera is heading, by a Kalman filter of its position and velocity.

In one view of a contraction, a shift and a turn of the camera can stand in for each other, and the fit wanders between
them from frame to frame. A capsule turns abruptly, but its position changes smoothly, and that steadies both.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose


@dataclass(frozen=True)
class CourseSettings:
    """Speeds are in usual depths a second."""

    # The velocity walks at random by this much in a second, as that of a simulated capsule does.
    wander: float = 0.1
    first_speed: float = 1.0


COURSE = CourseSettings()
POSITION, VELOCITY, ONWARD = np.diag(np.repeat([1.0, 0.0], 3)), np.diag(np.repeat([0.0, 1.0], 3)), np.eye(6, k=3)


class Course(NamedTuple):
    """The `state` (6,) and its covariance are along the map's axes. Poses come with the covariance of a pose step."""

    state: np.ndarray
    covariance: np.ndarray
    depth_m: float

    @staticmethod
    def at(camera_T_world: Pose, covariance: np.ndarray, depth_m: float) -> Course:
        spread = VELOCITY * (COURSE.first_speed * depth_m) ** 2
        spread[:3, :3] = _of_position(camera_T_world, covariance)
        return Course(np.append(camera_T_world.inverse().position_m, np.zeros(3)), spread, depth_m)

    def advanced(self, period_s: float) -> Course:
        onward = POSITION + VELOCITY + period_s * ONWARD
        walk = period_s**3 / 3 * POSITION + period_s**2 / 2 * (ONWARD + ONWARD.T) + period_s * VELOCITY
        spread = onward @ self.covariance @ onward.T + walk * (COURSE.wander * self.depth_m) ** 2
        return Course(onward @ self.state, spread, self.depth_m)

    def expected(self, camera_T_world: Pose) -> np.ndarray:
        """(4, 3): the covariance of the shift that would take that pose to the expected position, then that shift."""
        rotation, found = camera_T_world.rotation, np.empty((4, 3))
        found[:3], found[3] = rotation @ self.covariance[:3, :3] @ rotation.T, -camera_T_world.apply(self.state[:3])
        return found

    def through(self, camera_T_world: Pose, covariance: np.ndarray) -> Course:
        """For a pose that this course has steadied already. One that is far off it shows a jerk, and loosens it."""
        miss_m = camera_T_world.inverse().position_m - self.state[:3]
        pull = np.linalg.solve(self.covariance[:3, :3], miss_m)
        spread = self.covariance * max(miss_m @ pull / 3, 1.0)
        spread -= spread[:, :3] @ np.linalg.solve(spread[:3, :3] + _of_position(camera_T_world, covariance), spread[:3])
        return Course(self.state + self.covariance[:, :3] @ pull, (spread + spread.T) / 2, self.depth_m)


def _of_position(camera_T_world: Pose, covariance: np.ndarray) -> np.ndarray:
    return camera_T_world.rotation.T @ covariance[:3, :3] @ camera_T_world.rotation
