"""A node's life: from starting ROS to a clean exit."""

import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import rclpy
from rclpy.signals import SignalHandlerOptions

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.executor import QuickExecutor
from capsule_pose_ros.ros.node import LeanNode
from capsule_pose_ros.runtime.process import stop_on_signals

DONE_CHECK_PERIOD_S = 0.2
# A frame gives up Python's lock at every kernel. While a model loads or the map grows, it waits this long to get it
# back each time, in place of the usual 5 ms.
THREAD_SWITCH_S = 0.0001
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
    """Runs the node until SIGINT, SIGTERM, SIGHUP or `is_done`."""
    stops = stop_on_signals()
    node.every(DONE_CHECK_PERIOD_S, lambda: stops.append(0) if is_done() else None)
    # rclpy's logger looks up its caller, and the first such look-up indexes every module: 50 ms without a frame.
    inspect.getmodule(inspect.currentframe())
    # A full collection of all that the imports made would hold up a frame for tens of milliseconds.
    gc.freeze()
    sys.setswitchinterval(THREAD_SWITCH_S)
    executor = QuickExecutor([node, *node.beside])
    with executor:
        executor.run(lambda: bool(stops))
