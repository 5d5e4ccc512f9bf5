"""Publishers, subscriptions and timers that cost little and connect to whatever is there."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from rclpy.timer import Timer

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PATIENCE_S = 0.2
Taker = Callable[[Subscription], tuple[Any, Mapping[str, Any]] | None]


def best_effort(depth: int) -> QoSProfile:
    """A subscription with this connects to reliable and best-effort publishers alike."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


def take(subscription: Subscription) -> tuple[Any, Mapping[str, Any]] | None:
    """The oldest message that waits, and its info."""
    with subscription.handle:
        return subscription.handle.take_message(subscription.msg_type, subscription.raw)


class LeanNode(Node):
    """Leaves out rclpy's default QoS event handlers: its executor visits every one of them for every message.

    Services run in a thread of their own. They take `lock` to touch what the other callbacks use. The nodes `beside`
    this one are run with it. A node that expects an urgent message can hold up its timers, and theirs, by setting
    `timers_wait_until_s` on `time.monotonic`'s clock.
    """

    def __init__(self, name: str, **options: Any) -> None:
        self.lock = threading.RLock()
        self.beside: list[LeanNode] = []
        self.timers_wait_until_s = 0.0
        super().__init__(name, **options)

    def publisher(self, kind: type, topic: str, qos: QoSProfile | int = 10) -> Publisher:
        events = PublisherEventCallbacks(use_default_callbacks=False)
        return self.create_publisher(kind, topic, qos, event_callbacks=events)

    def subscribe(
        self,
        kind: type,
        topic: str,
        callback: Callable[..., None],
        qos: QoSProfile | int,
        raw: bool = False,
        taker: Taker = take,
    ) -> Subscription:
        """`QuickExecutor` takes its messages with `taker`."""
        events = SubscriptionEventCallbacks(use_default_callbacks=False)
        subscription: Any = self.create_subscription(kind, topic, callback, qos, event_callbacks=events, raw=raw)
        subscription.taker = taker
        return subscription

    def every(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """A timer that keeps running while simulated time stands still."""
        return self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def now_ns(self) -> int:
        """Without the `Time` that `now` builds and checks, since each pose waits for this twice."""
        return self.get_clock().handle.get_now().nanoseconds


class NeverCalled(ReentrantCallbackGroup):
    """The group of subscriptions that no executor waits for."""

    def can_execute(self, entity: object) -> bool:
        return False


class Inbox:
    """A subscription that wakes nobody. Its messages wait, serialized, until the node asks for them."""

    def __init__(self, node: LeanNode, kind: type, topic: str, qos: QoSProfile) -> None:
        events = SubscriptionEventCallbacks(use_default_callbacks=False)
        self.subscription = node.create_subscription(
            kind, topic, lambda _: None, qos, callback_group=NeverCalled(), event_callbacks=events, raw=True
        )
        self._depth = qos.depth

    def take(self) -> list[tuple[bytes, Mapping[str, Any]]]:
        """Each waiting message with its info, oldest first."""
        taken: list[tuple[bytes, Mapping[str, Any]]] = []
        while len(taken) < self._depth and (each := take(self.subscription)):
            taken.append(each)
        return taken


class PatientSubscription:
    """Reliable, so that large images arrive whole, until a publisher turns up that offers only best effort."""

    def __init__(
        self, node: LeanNode, kind: type, topic: str, callback: Callable[..., None], depth: int, **options: Any
    ) -> None:
        self._node, self._subscribe = node, partial(node.subscribe, kind, topic, callback, **options)
        self._subscription, self._topic, self._depth = self._subscribe(qos=depth), node.resolve_topic_name(topic), depth
        self._timer = node.every(PATIENCE_S, self._look)

    @property
    def publishers(self) -> int:
        """How many are connected. This is far quicker than asking the graph."""
        return self._subscription.get_publisher_count()

    def close(self) -> None:
        self._timer.cancel()
        self._node.destroy_subscription(self._subscription)

    def _look(self) -> None:
        if self._node.count_publishers(self._topic) <= self.publishers:
            return
        offers = (each.qos_profile.reliability for each in self._node.get_publishers_info_by_topic(self._topic))
        if ReliabilityPolicy.BEST_EFFORT in offers:
            self._timer.cancel()
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._subscribe(qos=best_effort(self._depth))
