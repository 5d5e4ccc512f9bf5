"""Maps a device's clock onto ours."""

import statistics
import time
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class ClockSettings(NamedTuple):
    """For fitting a device's clock to ours, from the times at which its data arrive."""

    # The quickest delivery in each such stretch is one point of the fit.
    stretch_ns: int = 500_000_000
    window_stretches: int = 120
    # Below this many stretches, jitter would pass for drift.
    drift_stretches: int = 10
    # Quartz clocks differ by less than this. A steeper slope is a link that falls behind.
    max_drift: float = 500e-6
    # A delivery this much earlier than the fit allows contradicts it.
    early_ns: int = 10_000_000
    # A delivery this much later than the fit allows was held up, and never enters the fit, however long that lasts.
    # The limit grows with the link's jitter, or too few deliveries would be left to correct the fit.
    late_ns: int = 20_000_000
    max_late_ns: int = 100_000_000
    late_jitters: int = 4
    # What passed for drift may have been the start of a backlog, so it makes stamps fresher by at most this, past the
    # fit.
    max_extrapolation_ns: int = 30_000_000
    # A new offset must hold for this long. One odd stamp does not, nor does a backlog that drains.
    settle_ns: int = 250_000_000
    # The backlog is the least delay of this many deliveries, which leaves out their jitter.
    backlog_deliveries: int = 16
    # After a silence this long the device may have restarted, and its old backlog says nothing of the new link.
    restart_ns: int = 2_000_000_000


CLOCK_FIT = ClockSettings()


class WallClock:
    """Tells when this machine's clock is set, which would otherwise look like a delay."""

    def __init__(self) -> None:
        self._boot_ns = 0

    def boot_ns(self) -> int:
        """`time.time_ns` less the time since boot. It keeps its exact value until the clock is set."""
        before_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        wall_ns = time.time_ns()
        after_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        # A reading that was interrupted is not exact enough to replace the last one.
        is_exact = after_ns - before_ns < CLOCK_FIT.early_ns // 100
        if not self._boot_ns or (is_exact and abs(wall_ns - after_ns - self._boot_ns) > CLOCK_FIT.early_ns // 10):
            self._boot_ns = wall_ns - after_ns
        return self._boot_ns


@dataclass
class _Step:
    """A run of deliveries that contradict the fit. `anchor` is its quickest: a remote time, and local less remote."""

    since_ns: int
    first_offset_ns: int
    anchor: tuple[int, int]
    backlog_ns: int


class ClockMap:
    """Learns offset and drift from pairs of a remote time and the later `time.time_ns` at which it arrived.

    Delivery only ever adds delay, so the truth runs along the lower edge of the differences, however wide the jitter.
    The mapping is late by the shortest delivery time, which is well under a millisecond on a wired network.

    A link can hold data up, but cannot make it come early or turn its times back. So only those two count as a clock
    that was set, and what comes late keeps its old time. `is_settled` is false while a new offset is on trial.
    """

    def __init__(self) -> None:
        self.drift = 0.0
        self._wall, self._boot_ns = WallClock(), 0
        self._lowest: deque[tuple[int, int]] = deque(maxlen=CLOCK_FIT.window_stretches)
        self._delays_ns: deque[int] = deque(maxlen=CLOCK_FIT.backlog_deliveries)
        self._anchor: tuple[int, int] | None = None
        self._step: _Step | None = None
        self._latest = (0, 0)
        self._unwatched_ns = 0

    @property
    def is_settled(self) -> bool:
        return self._anchor is not None and self._step is None

    @property
    def backlog_ns(self) -> int:
        """How far the link has fallen behind; zero while it is on time."""
        least_ns = min(self._delays_ns, default=0)
        return least_ns if least_ns > self._late_ns() else 0

    def observe(self, remote_ns: int, local_ns: int) -> None:
        self._boot_ns = self._wall.boot_ns()
        local_ns -= self._boot_ns
        if local_ns - self._latest[1] > CLOCK_FIT.restart_ns:
            self._unwatched_ns += local_ns - self._latest[1]
            self._delays_ns.clear()
        point = remote_ns, local_ns - remote_ns
        if self._anchor is None:
            self._try_step(point, 0)
        elif self._fits(point, delay_ns := self._delay_ns(point, self._anchor)):
            self._step = None
            self._add(point, delay_ns)
        else:
            # A clock that is set does not end a backlog. A slightly early delivery only corrects the fit.
            self._try_step(point, 0 if -CLOCK_FIT.stretch_ns < delay_ns < 0 else self.backlog_ns)

    def to_local(self, remote_ns: int) -> int:
        anchor = self._anchor or (0, 0)
        # A little back in time is more likely a packet out of order than a clock that was set.
        if self._step and not (self._anchor and 0 < self._delay_ns(self._step.anchor, anchor) < CLOCK_FIT.stretch_ns):
            anchor = self._step.anchor[0], self._step.anchor[1] - self._step.backlog_ns
        return self._boot_ns + remote_ns + self._offset_ns(remote_ns, anchor)

    def _late_ns(self) -> float:
        changes_ns = [abs(later - earlier) for earlier, later in pairwise(self._delays_ns)]
        return min(
            CLOCK_FIT.late_ns + CLOCK_FIT.late_jitters * statistics.median(changes_ns or [0]), CLOCK_FIT.max_late_ns
        )

    def _offset_ns(self, remote_ns: int, anchor: tuple[int, int]) -> int:
        fitted_ns = max(anchor[0], self._lowest[-1][0]) if self._lowest and anchor is self._anchor else anchor[0]
        beyond_fit_ns = min(self.drift * (remote_ns - fitted_ns), CLOCK_FIT.max_extrapolation_ns)
        return anchor[1] + round(self.drift * (fitted_ns - anchor[0]) + beyond_fit_ns)

    def _delay_ns(self, point: tuple[int, int], anchor: tuple[int, int]) -> int:
        return point[1] - self._offset_ns(point[0], anchor)

    def _fits(self, point: tuple[int, int], delay_ns: int) -> bool:
        if delay_ns < -CLOCK_FIT.early_ns or point[0] < self._latest[0]:
            return False
        # A clock that was set back a little soon passes its old time again.
        was_set_back = self._step and self._anchor and self._delay_ns(self._step.anchor, self._anchor) > 0
        return not (self._step and was_set_back and abs(point[1] - self._step.anchor[1]) < delay_ns - self.backlog_ns)

    def _try_step(self, point: tuple[int, int], backlog_ns: int) -> None:
        local_ns, step = sum(point), self._step
        if step is None or point[1] < step.first_offset_ns - CLOCK_FIT.early_ns or point[0] <= step.anchor[0]:
            step = self._step = _Step(local_ns, point[1], point, backlog_ns)
        elif point[1] < step.anchor[1]:
            step.anchor = point
        self._latest = self._latest[0], local_ns
        if local_ns - step.since_ns >= CLOCK_FIT.settle_ns:
            self._anchor, self._step = (step.anchor[0], step.anchor[1] - step.backlog_ns), None
            self._lowest = deque([self._anchor], CLOCK_FIT.window_stretches)
            self._delays_ns.clear()
            self._unwatched_ns = 0
            self._add(point, self._delay_ns(point, self._anchor))

    def _add(self, point: tuple[int, int], delay_ns: int) -> None:
        self._latest = point[0], sum(point)
        self._delays_ns.append(delay_ns)
        if delay_ns > CLOCK_FIT.late_ns and (excess_ns := delay_ns - self._late_ns()) > 0:
            # While nothing came, the clocks may have drifted apart.
            if excess_ns > CLOCK_FIT.max_drift * self._unwatched_ns:
                return
            self._lowest.clear()
        self._unwatched_ns = 0
        if not self._lowest or point[0] // CLOCK_FIT.stretch_ns > self._lowest[-1][0] // CLOCK_FIT.stretch_ns:
            self._lowest.append(point)
            self._fit()
        elif point[1] < self._lowest[-1][1]:
            self._lowest[-1] = point
        if delay_ns < 0:
            self._anchor = point

    def _fit(self) -> None:
        """The line below all points that is highest at the middle of the window."""
        last_ns, last_offset_ns = self._lowest[-1]
        times, offsets = np.array([(at - last_ns, offset - last_offset_ns) for at, offset in self._lowest], float).T
        if len(times) >= CLOCK_FIT.drift_stretches:
            half = len(times) // 2
            slopes = (offsets[half:, None] - offsets[:half]) / np.maximum(times[half:, None] - times[:half], 1)
            if abs(slope := float(slopes.min(axis=0).max())) <= CLOCK_FIT.max_drift:
                self.drift = slope
        self._anchor = self._lowest[int(np.argmin(offsets - self.drift * times))]
