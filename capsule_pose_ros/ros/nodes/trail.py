"""The recent poses, as a Path."""

import time
from collections import deque

from nav_msgs.msg import Path

from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.node import LeanNode

TRAIL_POSES = 300
TRAIL_STEP_NS = 100_000_000
TRAIL_PERIOD_S = 0.2


class Trail:
    """The last half minute, at ten poses a second. Another frame, or time going back, starts it afresh."""

    def __init__(self, node: LeanNode, topic: str) -> None:
        self._publisher = node.publisher(Path, topic, 1)
        self._poses: deque[tuple[int, cdr.Row]] = deque(maxlen=TRAIL_POSES)
        self._frame_id, self._sent_s = "", 0.0

    def add(self, stamp_ns: int, frame_id: str, row: cdr.Row) -> None:
        if self._poses and (frame_id != self._frame_id or stamp_ns < self._poses[-1][0]):
            self.clear()
        if not self._poses or stamp_ns - self._poses[-1][0] >= TRAIL_STEP_NS:
            self._frame_id = frame_id
            self._poses.append((stamp_ns, row))

    def clear(self) -> None:
        self._poses.clear()

    def publish(self) -> None:
        """At most five times a second, and only to a subscriber."""
        if time.monotonic() > self._sent_s + TRAIL_PERIOD_S and self._poses:
            self._sent_s = time.monotonic()
            if self._publisher.get_subscription_count():
                self._publisher.publish(cdr.path(self._frame_id, self._poses))
