"""What the three nodes share: parameters, diagnostics, a worker thread and a clean exit."""

import gc
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Generic, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.messages import status_message
from capsule_pose_ros.ros.parameters import SharedParameters, parameters_from
from capsule_pose_ros.ros.process import stop_on_signals

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
DIAGNOSTICS_PERIOD_S = 1.0
# The other nodes are still starting for this long, which is not worth a warning.
QUIET_START_S = 3.5
# Python runs a signal's handler only once the executor wakes.
SIGNAL_CHECK_PERIOD_S = 0.2

# A DiagnosticStatus level, a sentence, and figures.
Diagnosis = tuple[bytes, str, Mapping[str, object]]
P = TypeVar("P", bound=SharedParameters)


def best_effort(depth: int) -> QoSProfile:
    """A subscription with this connects to reliable and best-effort publishers alike."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


class LeanNode(Node):
    """Leaves out rclpy's default QoS event handlers: its executor visits every one of them for every message."""

    def publisher(self, kind: type, topic: str, qos: QoSProfile | int = 10) -> Publisher:
        events = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(kind, topic, qos, event_callbacks=events)

    def subscribe(
        self,
        kind: type,
        topic: str,
        callback: Callable[[Any], None],
        qos: QoSProfile | int,
        raw: bool = False,
        on_incompatible: Callable[[Any], None] | None = None,
    ) -> Subscription:
        events = SubscriptionEventCallbacks(incompatible_qos=on_incompatible, use_default_callbacks=False)
        return self.create_subscription(kind, topic, callback, qos, event_callbacks=events, raw=raw)

    def every(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """A timer that keeps running while simulated time stands still."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def now_ns(self) -> int:
        return self.get_clock().now().nanoseconds


class PatientSubscription:
    """Reliable, so that large images arrive whole, until a publisher turns up that offers only best effort."""

    def __init__(
        self, node: LeanNode, kind: type, topic: str, callback: Callable[[Any], None], depth: int, raw: bool = False
    ) -> None:
        def settle(_: object) -> None:
            self.close()
            self._subscription = node.subscribe(kind, topic, callback, best_effort(depth), raw)

        self._node = node
        self._subscription = node.subscribe(kind, topic, callback, depth, raw, on_incompatible=settle)

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)


class GraphNode(LeanNode, Generic[P]):
    """One of the graph's nodes. `settings` holds its parameters, which are fixed once it has started."""

    def __init__(self, name: str, parameters: type[P]) -> None:
        super().__init__(name)
        values = {}
        for field in fields(parameters):
            descriptor = ParameterDescriptor(description=field.metadata["help"], read_only=True, dynamic_typing=True)
            values[field.name] = self.declare_parameter(field.name, field.default, descriptor).value
        self.settings = parameters_from(parameters, values)
        self.stopping = threading.Event()
        self._pool = ThreadPoolExecutor()
        self._workers: list[Future[None]] = []
        self._logged, self._started_s = "", time.monotonic()
        self._diagnostics = self.publisher(DiagnosticArray, "/diagnostics")
        self.every(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    def diagnose(self) -> Diagnosis:
        """Called every `DIAGNOSTICS_PERIOD_S`."""
        raise NotImplementedError

    def start_worker(self, work: Callable[[], None]) -> None:
        """Runs `work` in a thread. It must return soon after `stopping` is set; if it raises, the node fails."""
        self._workers.append(self._pool.submit(work))

    def destroy_node(self) -> None:
        self.stopping.set()
        self._pool.shutdown()
        super().destroy_node()

    def _publish_diagnostics(self) -> None:
        for worker in self._workers:
            if worker.done():
                worker.result()
        level, text, values = self.diagnose()
        array = DiagnosticArray(status=[status_message(self.get_fully_qualified_name(), level, text, values)])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)
        is_starting = level != DiagnosticStatus.OK and time.monotonic() < self._started_s + QUIET_START_S
        if text != self._logged and not is_starting:
            self._logged = text
            if level == DiagnosticStatus.OK:
                self.get_logger().info(text)
            else:
                self.get_logger().warning(text)


N = TypeVar("N", bound=LeanNode)


@contextmanager
def opened(make_node: Callable[[], N], arguments: list[str] | None = None) -> Iterator[N]:
    """rclpy's own signal handlers stay off: they would pull ROS from under a callback that is publishing."""
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(
            f"ROS does not start: {error}. Check what follows --ros-args, and the ROS_ variables."
        ) from None
    try:
        node = make_node()
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        rclpy.shutdown()


def spin(node: LeanNode, is_done: Callable[[], bool] = lambda: False) -> None:
    """Runs the node until SIGINT, SIGTERM, SIGHUP or `is_done`, which is asked five times a second."""
    stop = stop_on_signals()
    node.every(SIGNAL_CHECK_PERIOD_S, lambda: stop.set() if is_done() else None)
    # A full collection of all that the imports made would hold up a frame for tens of milliseconds.
    gc.freeze()
    with SingleThreadedExecutor() as executor:
        executor.add_node(node)
        while not stop.is_set():
            executor.spin_once()
