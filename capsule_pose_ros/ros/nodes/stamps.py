"""What `pose_node` makes of an image's stamp: its order, its age, and the delay that it may hide."""

import math
from collections import deque

import numpy as np

from capsule_pose_ros.core.estimate import SIGMAS_95_3DOF
from capsule_pose_ros.core.pose import Pose

REPEATED = "the image repeats the stamp of the one before. Stamp each image at its capture"
OUT_OF_ORDER = (
    "the image is stamped earlier than one before it. Stamp each image at its capture; if the clock was set back, "
    "restart the graph"
)
WRONG_AGE = (
    "the image is stamped more than max_age_s before or after this node's time. Look for a delay, synchronize the "
    "hosts' clocks, or set use_sim_time for a bag"
)
# A recording without a clock that goes back this far has started again.
REWIND_NS = 500_000_000
# An older pose says nothing of the capsule's speed.
MEMORY_S = 1.0


class StampGate:
    """Lets stamps through in rising order only, and within `max_age_s` of the node's time; 0 allows any age."""

    def __init__(self, max_age_s: float, follows_clock: bool) -> None:
        self._max_age_s, self._follows_clock = max_age_s, follows_clock
        self._newest_ns, self._clock_ns = -1, 0

    def is_timely(self, stamp_ns: int, now_ns: int) -> bool:
        return not 0 < self._max_age_s < abs(now_ns - stamp_ns) * 1e-9

    def problem(self, stamp_ns: int, now_ns: int, is_recording: bool) -> str:
        """Empty if the stamp passes. A refused one leaves no trace, so a wild stamp cannot shut out those after it."""
        clock_went_back, self._clock_ns = now_ns < self._clock_ns, now_ns
        if self._follows_clock and clock_went_back:
            self._newest_ns = -1
        if not self.is_timely(stamp_ns, now_ns):
            return WRONG_AGE
        if is_recording and not self._follows_clock and stamp_ns < self._newest_ns - REWIND_NS:
            self._newest_ns = -1
        if stamp_ns <= self._newest_ns:
            return REPEATED if stamp_ns == self._newest_ns else OUT_OF_ORDER
        self._newest_ns = stamp_ns
        return ""


class HiddenDelay:
    """An image that is stamped up to `delay_s` late shows the capsule where it was, not where it is at that stamp."""

    def __init__(self, delay_s: float) -> None:
        self.delay_s = delay_s
        self._recent: deque[tuple[int, list[float], list[float]]] = deque()

    def covariance(self, stamp_ns: int, pose: Pose) -> np.ndarray | None:
        """Takes in a pose. Gives the 6x6 covariance whose 95% bounds are the motion in the delay, or None if unknown.

        It is the same along every axis, because the capsule may have changed direction within the delay.
        """
        # Each pose waits for this, and on so few numbers NumPy is slower than Python. Two rotations that differ by
        # an angle lie sqrt(8) sin(angle / 2) apart as matrices.
        position_m, rotation = pose.position_m.tolist(), pose.rotation.ravel().tolist()
        moves = [
            (age_s, math.dist(then_m, position_m), 2 * math.asin(min(math.dist(then, rotation) / math.sqrt(8), 1.0)))
            for then_ns, then_m, then in self._recent
            if 0 < (age_s := (stamp_ns - then_ns) * 1e-9) <= MEMORY_S
        ]
        self._recent.append((stamp_ns, position_m, rotation))
        while len(self._recent) > 1 and not 0 <= (stamp_ns - self._recent[0][0]) * 1e-9 <= self.delay_s:
            self._recent.popleft()
        if not moves:
            return None
        # Over a much shorter time than the delay, the poses' own noise would pass for speed.
        least_s = min(self.delay_s / 2, max(moves)[0])
        speed_m_s = max(shift_m / max(age_s, least_s) for age_s, shift_m, _ in moves)
        speed_rad_s = max(turn_rad / max(age_s, least_s) for age_s, _, turn_rad in moves)
        variances = [(speed * self.delay_s / SIGMAS_95_3DOF) ** 2 for speed in (speed_m_s, speed_rad_s)]
        return np.diag([variances[0]] * 3 + [variances[1]] * 3)
