"""What the three nodes share: parameters, diagnostics and a worker thread."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import fields
from typing import Generic, TypeVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor

from capsule_pose_ros.ros.messages import status_message
from capsule_pose_ros.ros.node import LeanNode
from capsule_pose_ros.ros.parameters import SharedParameters, parameters_from

DIAGNOSTICS_PERIOD_S = 1.0
# The other nodes are still starting for this long, which is not worth a warning.
QUIET_START_S = 3.5
# A DiagnosticStatus level, a sentence, and figures.
Diagnosis = tuple[bytes, str, Mapping[str, object]]
P = TypeVar("P", bound=SharedParameters)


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
