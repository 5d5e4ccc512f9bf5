"""Runs nodes' callbacks with little delay, and their services in a thread, so that a slow request holds up no frame."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from rclpy.client import Client
from rclpy.executors import SingleThreadedExecutor
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.service import Service
from rclpy.subscription import Subscription
from rclpy.task import Future
from rclpy.timer import Timer

from capsule_pose_ros.ros.node import LeanNode, NeverCalled, take

# Python runs a signal's handler only between two waits.
LONGEST_WAIT_NS = 200_000_000


class QuickExecutor(SingleThreadedExecutor):
    """rclpy's executor builds a wait set of everything twice for each message, and wraps each callback in a task.

    This one leaves it the services, and keeps one small wait set for subscriptions and guards. Their
    callbacks and the timers' run in the calling thread, under their node's `lock`.
    """

    def __init__(self, nodes: Sequence[LeanNode]) -> None:
        super().__init__(context=nodes[0].context)
        self._own_nodes, self._has_changed = nodes, False
        self._change = GuardCondition(None, None, self.context)
        for node in nodes:
            self.add_node(node)

    def can_execute(self, entity: Any) -> bool:
        """Not QoS events: waiting for those of a subscription would wake that thread with every message."""
        return isinstance(entity, Service | Client) and super().can_execute(entity)

    def wake(self) -> None:
        """A node calls this whenever it creates or destroys something."""
        self._has_changed = True
        self._change.trigger()
        super().wake()

    def run(self, is_done: Callable[[], bool]) -> None:
        ended = Future()
        with ThreadPoolExecutor(1, "services") as pool:
            services = pool.submit(self.spin_until_future_complete, ended)
            try:
                while not (is_done() or services.done()):
                    self._run_until(lambda: self._has_changed or is_done() or services.done())
            finally:
                ended.set_result(None)
                self.wake()
        services.result()

    def _run_until(self, must_leave: Callable[[], bool]) -> None:
        self._has_changed = False
        with ExitStack() as in_use:
            subscriptions, guards, timers = [], [], []
            for node in self._own_nodes:
                with node.lock:
                    # Not `can_execute`, which the default group denies for as long as a service runs.
                    waking = [each for each in node.subscriptions if not isinstance(each.callback_group, NeverCalled)]
                    for each in waking:
                        in_use.enter_context(each.handle)
                    subscriptions += [(node, each) for each in waking]
                    guards += [(node, each) for each in node.guards]
                    timers += [(node, each) for each in node.timers]
            wait_set = rclpy_implementation.WaitSet(
                len(subscriptions), len(guards) + 1, 0, 0, 0, 0, self.context.handle
            )

            while not must_leave():
                timeout_ns = _run_due(timers, self._own_nodes[0])
                wait_set.clear_entities()
                for _, subscription in subscriptions:
                    wait_set.add_subscription(subscription.handle)
                for _, guard in guards:
                    wait_set.add_guard_condition(guard.handle)
                wait_set.add_guard_condition(self._change.handle)
                wait_set.wait(timeout_ns)
                for index, (node, guard) in enumerate(guards):
                    if wait_set.is_ready("guard_condition", index):
                        with node.lock:
                            guard.callback()
                for index, (node, subscription) in enumerate(subscriptions):
                    if wait_set.is_ready("subscription", index):
                        with node.lock:
                            self._deliver(subscription)

    def _deliver(self, subscription: Subscription) -> None:
        """After a change the subscription may be gone. If it is not, its message waits for the next wait set."""
        if not self._has_changed and (taken := getattr(subscription, "taker", take)(subscription)):
            wants_info = subscription._callback_type is Subscription.CallbackType.WithMessageInfo
            subscription.callback(*taken[: 1 + wants_info])


def _run_due(timers: list[tuple[LeanNode, Timer]], first: LeanNode) -> int:
    """Returns the nanoseconds to wait: none if a timer has run, since that took time and may have set another."""
    timeout_ns = LONGEST_WAIT_NS
    for node, timer in timers:
        if first.timers_wait_until_s and (held_s := first.timers_wait_until_s - time.monotonic()) > 0:
            return min(timeout_ns, int(held_s * 1e9))
        if (left_ns := timer.handle.time_until_next_call()) is None:
            continue
        if left_ns <= 0:
            timer.handle.call_timer()
            with node.lock:
                timer.callback()
        timeout_ns = min(timeout_ns, max(left_ns, 0))
    return timeout_ns
