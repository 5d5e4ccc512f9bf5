"""What the graph's nodes share: parameters and diagnostics."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import Field, fields, replace
from typing import Any, Generic, TypeVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.parameter import Parameter
from std_msgs.msg import Empty

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.address import without_secrets
from capsule_pose_ros.ros.messages import status_message
from capsule_pose_ros.ros.node import LeanNode
from capsule_pose_ros.ros.parameters import SharedParameters, checked, in_namespace, parameters_from
from capsule_pose_ros.ros.rivals import Rivals
from capsule_pose_ros.ros.secret_source import SOURCE_VARIABLES, whole_source

DIAGNOSTICS_PERIOD_S = 1.0
# The other nodes are still starting for this long, which is not worth a warning.
QUIET_START_S = 3.5
# A DiagnosticStatus level, a sentence, and figures.
Diagnosis = tuple[bytes, str, Mapping[str, object]]
P = TypeVar("P", bound=SharedParameters)


class GraphNode(LeanNode, Generic[P]):
    """One of the graph's nodes. `settings` holds its parameters as they were given. `closing` runs at its end."""

    def __init__(self, name: str, parameters: type[P]) -> None:
        super().__init__(name)
        self.rivals = Rivals(self)
        values = {field.name: self._declare(field) for field in fields(parameters)}
        self.settings = in_namespace(parameters_from(parameters, values), self.get_namespace())
        self.show_in_force(
            **{name: value for name, value in vars(self.settings).items() if name not in SOURCE_VARIABLES}
        )
        self.add_on_set_parameters_callback(self._on_set)
        self.add_post_set_parameters_callback(self._after_set)
        self.closing = ExitStack()
        self._logged, self._started_s = "", time.monotonic()
        self._diagnostics = self.publisher(DiagnosticArray, "/diagnostics")
        self.every(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics)

    def diagnose(self) -> Diagnosis:
        """Called every `DIAGNOSTICS_PERIOD_S`."""
        raise NotImplementedError

    def claim(self, topics: Iterable[str], frame_ids: Iterable[str] = ()) -> None:
        """Refuses to start if another node publishes one of these topics or TF frames. Call it before publishing."""
        # DDS cannot tell who sends which frame on /tf, so each frame has a silent topic that stands for it.
        frames = {f"/_tf_frames/_{name.encode().hex()}": f"The TF frame {name}" for name in frame_ids}
        frames = frames if self.settings.publish_tf else {}
        self.rivals.claim(topics, frames)
        for topic in frames:
            self.publisher(Empty, topic, 1)

    def reconfigure(self, settings: P, names: set[str]) -> None:
        """Takes on `settings`, whose `names` have been set, or raises InputError. It runs in the service thread."""
        raise NotImplementedError

    def reconfigured(self) -> None:
        """Called once the parameters hold what was set."""

    def show_in_force(self, **values: object) -> None:
        """Lets parameters read back what a default such as 0 stands for. rclpy has no public way past `read_only`."""
        self._parameters.update({name: Parameter(name, value=value) for name, value in values.items()})

    def destroy_node(self) -> None:
        self.closing.close()
        super().destroy_node()

    def _declare(self, field: Field[Any]) -> Any:
        is_fixed = not field.metadata["settable"]
        descriptor = ParameterDescriptor(description=field.metadata["help"], read_only=is_fixed, dynamic_typing=True)
        if field.name not in SOURCE_VARIABLES:
            return self.declare_parameter(field.name, field.default, descriptor).value
        # Declaring announces the value to the whole domain, and rclpy has no public way to read it before that.
        given = self._parameter_overrides.get(field.name)
        source = str(given.value if given else field.default)
        self.declare_parameter(field.name, without_secrets(source), descriptor, ignore_override=True)
        return whole_source(field.name, source)

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        settable = {each.name: each for each in fields(self.settings) if each.metadata["settable"]}
        try:
            values = {}
            for each in parameters:
                if each.name in settable and each.value is not None:
                    values[each.name] = checked(settable[each.name], each.value)
                elif each.value != self.get_parameter(each.name).value:
                    raise InputError(f"{each.name} cannot be changed to that while the node runs. Start it again.")
            if values:
                self.reconfigure(replace(self.settings, **values), set(values))
        except (InputError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _after_set(self, parameters: list[Parameter]) -> None:
        if names := {each.name for each in parameters} & set(vars(self.settings)):
            with self.lock:
                self.show_in_force(**{name: getattr(self.settings, name) for name in names})
                self.reconfigured()

    def _publish_diagnostics(self) -> None:
        level, text, values = self.diagnose()
        if conflict := self.rivals.problem():
            level, text = DiagnosticStatus.ERROR, f"conflict: {conflict}"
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
