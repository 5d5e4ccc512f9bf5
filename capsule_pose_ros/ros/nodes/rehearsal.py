"""Readies `pose_node` for each frame just before that is due.

In the pause between two frames, the processor's caches and branch predictors lose what the last one left in them, and
a frame then takes nearly twice as long. Going through the same work again shortly before the next one restores them.
"""

import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from capsule_pose_ros.ros.cadence import Cadence
from capsule_pose_ros.ros.node import LeanNode


@dataclass(frozen=True)
class RehearsalSettings:
    # The next frame is foretold from so many, and the length of the next rehearsal likewise.
    memory: int = 8
    # A rehearsal ends this long before the frame is due. Each millisecond of waiting loses about a tenth of the gain.
    margin_s: float = 0.0008
    # A shorter pause leaves the caches warm.
    min_pause_s: float = 0.003
    # After a rehearsal, other timers wait this long for the frame.
    patience_s: float = 0.004


REHEARSAL = RehearsalSettings()


class Timetable:
    """When the next frame is due, and when to rehearse for it. All times are on one steady clock."""

    def __init__(self) -> None:
        self._due_s = 0.0
        self._cadence = Cadence()
        self._sent_s: deque[float] = deque(maxlen=REHEARSAL.memory)
        self._lengths_s: deque[float] = deque(maxlen=REHEARSAL.memory)

    def plan(self, sent_s: float, now_s: float) -> float | None:
        """Takes in a frame. Gives the time at which to begin, or None if there is too little of a pause.

        Frames can be held up, but never come early. So of the times that the last few foretell, the earliest counts.
        """
        self._cadence.add(sent_s)
        self._sent_s.append(sent_s)
        if not (period_s := self._cadence.period_s):
            return None
        self._due_s = min(each + (round((sent_s - each) / period_s) + 1) * period_s for each in self._sent_s)
        start_s = self._due_s - REHEARSAL.margin_s - statistics.median(self._lengths_s or [now_s - sent_s])
        if start_s > now_s + REHEARSAL.min_pause_s:
            return start_s
        # One that was held up must not rule out all that follow.
        if self._lengths_s:
            self._lengths_s.popleft()
        return None

    def has_time(self, now_s: float) -> bool:
        """Whether a rehearsal that begins now, perhaps late, can still end before the frame."""
        return now_s + min(self._lengths_s, default=0.0) < self._due_s

    def note(self, length_s: float) -> None:
        self._lengths_s.append(length_s)


class Rehearsal:
    """Calls `rehearse` before each frame, and then holds the node's timers until that frame has had its turn."""

    def __init__(self, node: LeanNode, rehearse: Callable[[], None]) -> None:
        self._node, self._rehearse, self._timetable = node, rehearse, Timetable()
        self._timer = node.every(1.0, self._run)
        self._timer.cancel()

    def follow(self, sent_s: float) -> None:
        """Call it when all work on a frame is done. `sent_s` is on `time.monotonic`'s clock."""
        self._node.timers_wait_until_s, now_s = 0.0, time.monotonic()
        if start_s := self._timetable.plan(sent_s, now_s):
            self._timer.timer_period_ns = int((start_s - now_s) * 1e9)
            self._timer.reset()
        else:
            self._timer.cancel()

    def _run(self) -> None:
        self._timer.cancel()
        if self._timetable.has_time(started_s := time.monotonic()):
            self._rehearse()
            self._timetable.note(time.monotonic() - started_s)
        self._node.timers_wait_until_s = time.monotonic() + REHEARSAL.patience_s
