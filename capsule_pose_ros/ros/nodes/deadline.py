"""The QoS deadline that a camera's rate allows."""

import statistics
from collections import deque

# So many frames in a row must show a new rate.
STEPS = 5
# In frame periods: the deadline that is offered, and the range beyond which it is renewed.
OFFERED_PERIODS, PERIODS_RANGE = 1.5, (1.2, 2.0)


class Deadline:
    """`offered_s` is `least_s`, unless the camera is too slow for that. Zero stands for none, and stays."""

    def __init__(self, least_s: float) -> None:
        self.offered_s = self._least_s = least_s
        self._last_ns: int | None = None
        self._periods_s: deque[float] = deque(maxlen=STEPS)

    def follow(self, stamp_ns: int, skipped: int) -> bool:
        """Whether `offered_s` has changed. Frames that the node `skipped` do not count as a slow camera."""
        last_ns, self._last_ns = self._last_ns, stamp_ns
        if last_ns is not None and stamp_ns > last_ns:
            self._periods_s.append((stamp_ns - last_ns) * 1e-9 / (1 + skipped))
        if len(self._periods_s) < STEPS or not self._least_s:
            return False
        before_s, (fewest, most) = self.offered_s, PERIODS_RANGE
        if not fewest * min(self._periods_s) <= before_s <= most * max(self._periods_s):
            self.offered_s = max(round(OFFERED_PERIODS * statistics.median(self._periods_s), 2), self._least_s)
        return self.offered_s != before_s
