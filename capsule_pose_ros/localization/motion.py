"""What the last fixes say about the next one."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.estimate import SIGMAS_95_3DOF, Fix, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.vision.resection import step_between, stepped


@dataclass(frozen=True)
class MotionSettings:
    """Distances are in the model's tolerances, which in a stomach are 5 mm and 5 degrees."""

    # An older fix is no guide to where the capsule is now, though it still says where it cannot be.
    memory_s: float = 0.35
    # For a slow camera that time is so many of its periods, up to the longest.
    memory_periods: float = 2.5
    longest_memory_s: float = 3.0
    # A fix may miss the expected motion by `slack + speed * t + surge * t**2`. At 15 frames/s that is 0.7, and a
    # tumbling capsule misses by up to 0.5.
    slack: float = 0.35
    speed: float = 2.5
    surge: float = 40.0
    # The errors of two fixes excuse a further miss. If both meet the tolerances they excuse no more than this, or a
    # wide covariance would let through a leap that puts the pose outside them.
    most_excused: float = 0.25
    # Along its way, the capsule may go this many times as far as before, as it does when a tumble sets in.
    quickening: float = 1.4
    # Frames that are further apart than this can miss a whole tumble, which adds this surge over the remainder.
    slow_period_s: float = 0.1
    slow_surge: float = 80.0
    # A track of one fix has no velocity yet. It may be going as fast as this, in a tumble.
    unknown_speed: float = 55.0
    # A jump is believed once its new track has lasted as long as the surge would take to get there, and has this
    # many fixes. Two can be old buffers.
    least_fixes: int = 3
    longest_wait_s: float = 1.0
    # After a gap that is shorter than that, a fix that misses by more than this needs those fixes too, even if the
    # capsule could have got there: old buffers often follow a gap.
    unproven: float = 0.9
    # The usual time between fixes follows each one at this rate. Stamps can be uneven.
    period_rate: float = 0.2


MOTION = MotionSettings()


class Track(NamedTuple):
    """Its last fix, how many fixes it has, and the `step` to that fix over `step_s`, along the camera's axes.

    The velocity of that step is known if the step was short enough.
    """

    stamp_ns: int
    fix: Fix
    twist: np.ndarray | None = None
    twist_covariance: np.ndarray | None = None
    fixes: int = 1
    step_s: float = 0.0
    step: np.ndarray = np.zeros(6)

    def elapsed_s(self, stamp_ns: int) -> float:
        return (stamp_ns - self.stamp_ns) * 1e-9

    def moved(self, new_T_old: Pose) -> Track:
        pose, covariance = new_T_old @ self.fix.world_T_camera, new_T_old.rotate_covariance(self.fix.covariance)
        return self._replace(fix=Fix(pose, covariance))

    def extended(self, stamp_ns: int, fix: Fix, memory_s: float) -> Track:
        elapsed_s, camera_T_world = self.elapsed_s(stamp_ns), fix.world_T_camera.inverse()
        step = -step_between(self.fix.world_T_camera.inverse(), camera_T_world)
        if not 0 < elapsed_s <= memory_s:
            return Track(stamp_ns, fix, None, None, self.fixes + 1, elapsed_s, step)
        covariance = camera_T_world.rotate_covariance(fix.covariance + self.fix.covariance) / elapsed_s**2
        return Track(stamp_ns, fix, step / elapsed_s, covariance, self.fixes + 1, elapsed_s, step)


class Motion:
    """Constant velocity. It never smooths a pose: that would add lag, and tie one frame's error to the next."""

    def __init__(self, tolerances: Tolerances) -> None:
        self._units = np.array([tolerances.position_m] * 3 + [tolerances.rotation_rad] * 3)
        self._to_bounds = np.square(SIGMAS_95_3DOF / self._units)
        self._track: Track | None = None
        # The track that began with a jump, and the stamp from which it is believed.
        self._rival: Track | None = None
        self._rival_due_ns = 0
        # The stamp of the last fix whose place was proven. Other fixes give nothing to jump from.
        self._proven_ns: int | None = None
        self._period_s = 0.0

    def predict(self, stamp_ns: int) -> Pose | None:
        track = self._rival or self._track
        if track is None or (elapsed_s := track.elapsed_s(stamp_ns)) > self._memory_s:
            return None
        if track.twist is None:
            return track.fix.world_T_camera
        return stepped(track.fix.world_T_camera.inverse(), track.twist * -elapsed_s).inverse()

    def predict_next(self) -> Pose | None:
        """At the usual time after the last fix."""
        return self._track and self.predict(self._track.stamp_ns + round(1e9 * self._period_s))

    def follow(self, stamp_ns: int, fix: Fix) -> bool:
        """Takes in a fix. False for a jump that has yet to prove itself; the old track stays open meanwhile."""
        track, rival, proven_ns = self._track, self._rival, self._proven_ns
        if fix.misfit is not Reason.UNFAMILIAR:
            self._proven_ns = stamp_ns
        if track is None:
            self._track = Track(stamp_ns, fix)
            return True
        extended, miss = self._extend(track, stamp_ns, fix)
        elapsed_s, reach = extended.step_s, self._reach(extended.step_s)
        rival, rival_miss = self._extend(rival, stamp_ns, fix) if rival else (None, np.inf)
        if rival and rival_miss < min(miss, self._reach(rival.step_s)):
            self._rival = rival
            if stamp_ns < self._rival_due_ns or rival.fixes < MOTION.least_fixes:
                return False
            self._track = rival
        elif elapsed_s > max(MOTION.longest_wait_s, self._memory_s) or miss <= min(
            reach, max(MOTION.unproven, self._reach(0.0))
        ):
            step_s = min(elapsed_s, 3 * self._period_s) if self._period_s else elapsed_s
            self._period_s += (MOTION.period_rate if self._period_s else 1.0) * (step_s - self._period_s)
            self._track = extended
        elif proven_ns is None or (stamp_ns - proven_ns) * 1e-9 > max(MOTION.longest_wait_s, self._memory_s):
            self._track = Track(stamp_ns, fix)
        else:
            wait_s = min((miss / MOTION.surge) ** 0.5, MOTION.longest_wait_s) if miss > reach else 0.0
            self._rival, self._rival_due_ns = Track(stamp_ns, fix, track.twist), stamp_ns + round(1e9 * wait_s)
            return False
        self._rival = None
        return True

    def rehearse(self) -> None:
        """Goes through the sums of a next fix, and changes nothing."""
        if track := self._track:
            self.predict_next()
            self._extend(track, track.stamp_ns + 1, track.fix)

    def move(self, new_T_old: Pose) -> None:
        """The world frame has moved around the camera. That is neither a jump nor a velocity."""
        self._track, self._rival = (track and track.moved(new_T_old) for track in (self._track, self._rival))

    def twist(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The velocity between the last two fixes along the camera's axes, and its covariance."""
        return (self._track.twist, self._track.twist_covariance) if self._track else (None, None)

    @property
    def _memory_s(self) -> float:
        return min(max(MOTION.memory_s, MOTION.memory_periods * self._period_s), MOTION.longest_memory_s)

    def _reach(self, elapsed_s: float) -> float:
        elapsed_s = max(elapsed_s, self._period_s)
        slow = MOTION.slow_surge * max(self._period_s - MOTION.slow_period_s, 0.0) ** 2
        return MOTION.slack + (MOTION.speed + MOTION.surge * elapsed_s) * elapsed_s + slow

    def _extend(self, track: Track, stamp_ns: int, fix: Fix) -> tuple[Track, float]:
        """The track with that fix, and by how many tolerances the fix misses it, beyond the errors of both.

        The capsule may have gone on, stopped or turned back.
        """
        extended = track.extended(stamp_ns, fix, self._memory_s)
        step = extended.step / self._units
        if track.twist is not None:
            onward = track.twist * max(extended.step_s, track.step_s) / self._units
            step -= onward * min(max(step @ onward / (onward @ onward + 1e-12), -1.0), MOTION.quickening)
        steps = step.tolist()
        new, old = ((each.covariance.diagonal() * self._to_bounds).tolist() for each in (fix, track.fix))
        most = MOTION.most_excused if max(new + old) <= 1 and not (fix.held or track.fix.held) else math.inf
        squares = list(map(operator.add, new, old))
        miss = max(math.hypot(*steps[n : n + 3]) - min(max(squares[n : n + 3]) ** 0.5, most) for n in (0, 3))
        return extended, miss - (MOTION.unknown_speed * extended.step_s if track.twist is None else 0.0)
