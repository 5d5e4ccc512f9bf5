"""How often messages come, and how many are missing."""

import statistics
import time
from collections import deque

WINDOW_STEPS = 15


class Cadence:
    """Learns a stream's period from its stamps. `missing` counts the messages that its `gaps` would have held."""

    def __init__(self) -> None:
        self.period_s = 0.0
        self.gaps = self.missing = 0
        self._last_s: float | None = None
        self._steps_s: deque[float] = deque(maxlen=WINDOW_STEPS)

    def add(self, time_s: float) -> None:
        last_s, self._last_s = self._last_s, time_s
        if last_s is None or time_s <= last_s:
            return
        self._steps_s.append(time_s - last_s)
        self.period_s = statistics.median_high(self._steps_s)
        if (missing := round((time_s - last_s) / self.period_s) - 1) > 0:
            self.gaps, self.missing = self.gaps + 1, self.missing + missing


class Rate:
    """Counts events, and gives their rate since it was last asked. One thread may count while another asks."""

    def __init__(self) -> None:
        self.total = 0
        self._taken, self._taken_s = 0, time.monotonic()

    def count(self) -> None:
        self.total += 1

    def take_hz(self) -> float:
        total, now_s = self.total, time.monotonic()
        rate_hz = (total - self._taken) / (now_s - self._taken_s)
        self._taken, self._taken_s = total, now_s
        return rate_hz
