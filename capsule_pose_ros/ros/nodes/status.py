"""`capsule/status`: whether poses come, and if not, why."""

import time
from enum import Enum
from functools import lru_cache

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.serialization import serialize_message

from capsule_pose_ros.formats import topics
from capsule_pose_ros.ros.cadence import Cadence
from capsule_pose_ros.ros.messages import status_message
from capsule_pose_ros.ros.node import LeanNode
from capsule_pose_ros.ros.rivals import Rivals

HEARTBEAT_PERIOD_S = 0.05
# One dropped frame is not yet a stopped camera.
SILENT_FRAME_PERIODS = 2.3
# Until the stream shows its own period: that of the slowest supported camera.
ASSUMED_FRAME_PERIOD_S = 1 / 15
MAX_FRAME_PERIOD_S = 1.0
STOPPED = "the camera has stopped sending images"


class State(Enum):
    TRACKING = "tracking"
    LOST = "lost"
    NO_FRAMES = "no_frames"
    STALE = "stale"
    UNCALIBRATED = "uncalibrated"
    BAD_IMAGE = "bad_image"
    CONFLICT = "conflict"

    @property
    def level(self) -> bytes:
        levels = {State.TRACKING: DiagnosticStatus.OK, State.LOST: DiagnosticStatus.WARN}
        return levels.get(self, DiagnosticStatus.ERROR)


class Status:
    """Publishes at once when the state changes, and on a heartbeat. It also notices when frames stop or go missing."""

    def __init__(self, node: LeanNode, rivals: Rivals) -> None:
        self._rivals = rivals
        self.state, self.reason = State.NO_FRAMES, "no image has arrived yet"
        self.stamps = Cadence()
        self._name = node.get_fully_qualified_name()
        self._publisher = node.publisher(DiagnosticStatus, topics.STATUS)
        self._arrivals = Cadence()
        self._watchdog = node.every(SILENT_FRAME_PERIODS * ASSUMED_FRAME_PERIOD_S, self._on_silence)
        self._watchdog.cancel()
        node.every(HEARTBEAT_PERIOD_S, self._beat)

    @property
    def text(self) -> str:
        return f"{self.state.value}: {self.reason}"

    def report_frame(self, stamp_ns: int, arrived_s: float, state: State, reason: str) -> None:
        """`arrived_s` is on `time.monotonic`'s clock."""
        self._change(state, reason)
        self.stamps.add(stamp_ns * 1e-9)
        self._arrivals.add(arrived_s)
        # The longer of the two: a relay delivers in bursts, and a slowed replay keeps its stamps.
        period_s = min(max(self.stamps.period_s, self._arrivals.period_s), MAX_FRAME_PERIOD_S) or ASSUMED_FRAME_PERIOD_S
        # Silence counts from the frame's arrival, not from the end of the work on it.
        left_s = max(SILENT_FRAME_PERIODS * period_s - (time.monotonic() - arrived_s), period_s)
        self._watchdog.timer_period_ns = int(left_s * 1e9)
        self._watchdog.reset()

    def _on_silence(self) -> None:
        self._watchdog.cancel()
        if self.state is not State.CONFLICT:
            self._change(State.NO_FRAMES, STOPPED)

    def _beat(self) -> None:
        """A second publisher is named even while no image comes."""
        if conflict := self._rivals.problem():
            self.state, self.reason = State.CONFLICT, conflict
        elif self.state is State.CONFLICT and self._watchdog.is_canceled():
            self.state, self.reason = State.NO_FRAMES, STOPPED
        self._publish()

    def _change(self, state: State, reason: str) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self._publish()

    def _publish(self) -> None:
        self._publisher.publish(_serialized(self._name, self.state, self.reason))


@lru_cache(maxsize=8)
def _serialized(name: str, state: State, reason: str) -> bytes:
    values = {"state": state.value, "reason": reason}
    return serialize_message(status_message(name, state.level, f"{state.value}: {reason}", values))
