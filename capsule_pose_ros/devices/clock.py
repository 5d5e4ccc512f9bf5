"""Maps a device's clock onto ours."""

from collections import deque

import numpy as np

# The quickest delivery in each such stretch is one point of the fit.
STRETCH_NS = 500_000_000
WINDOW_STRETCHES = 120
# Below this many stretches, jitter would pass for drift.
DRIFT_STRETCHES = 10
# Quartz clocks differ by less than this.
MAX_DRIFT = 500e-6
# A delivery this much later than the fit allows is a stall. One that lasts is a clock that was set.
STEP_NS = 10_000_000
STEP_PATIENCE_NS = 2_000_000_000


class ClockMap:
    """Learns offset and drift from pairs of a remote time and the later local time at which it arrived.

    Delivery only ever adds delay, so the truth runs along the lower edge of the differences, however wide the jitter.
    The mapping is late by the shortest delivery time, which is well under a millisecond on a wired network.
    """

    def __init__(self) -> None:
        self._lowest: deque[tuple[int, int]] = deque(maxlen=WINDOW_STRETCHES)
        self._anchor = (0, 0)
        self._latest_ns = 0
        self._late_since_ns: int | None = None
        self.drift = 0.0

    def observe(self, remote_ns: int, local_ns: int) -> None:
        excess_ns = local_ns - self.to_local(remote_ns)
        self._late_since_ns = (self._late_since_ns or local_ns) if excess_ns > STEP_NS else None
        stepped = self._late_since_ns is not None and local_ns - self._late_since_ns > STEP_PATIENCE_NS
        if stepped or excess_ns < -STEP_NS or remote_ns < self._latest_ns - STRETCH_NS:
            self._lowest.clear()
            self._late_since_ns = None
        self._latest_ns = remote_ns
        point = remote_ns, local_ns - remote_ns
        if not self._lowest or remote_ns // STRETCH_NS > self._lowest[-1][0] // STRETCH_NS:
            self._lowest.append(point)
            self._fit()
        elif point[1] < self._lowest[-1][1]:
            self._lowest[-1] = point
        if excess_ns < 0:
            self._anchor = point

    def to_local(self, remote_ns: int) -> int:
        return remote_ns + self._anchor[1] + round(self.drift * (remote_ns - self._anchor[0]))

    def _fit(self) -> None:
        """The line below all points that is highest at the middle of the window."""
        last_ns, last_offset_ns = self._lowest[-1]
        times, offsets = np.array([(at - last_ns, offset - last_offset_ns) for at, offset in self._lowest], float).T
        self.drift = 0.0
        if len(times) >= DRIFT_STRETCHES:
            half = len(times) // 2
            slopes = (offsets[half:, None] - offsets[:half]) / np.maximum(times[half:, None] - times[:half], 1)
            self.drift = float(np.clip(slopes.min(axis=0).max(), -MAX_DRIFT, MAX_DRIFT))
        self._anchor = self._lowest[int(np.argmin(offsets - self.drift * times))]
