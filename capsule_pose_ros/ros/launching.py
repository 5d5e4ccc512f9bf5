"""The graph as actions of ROS 2's launch system."""

import json
from collections.abc import Mapping
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from capsule_pose_ros.ros.graph import describe_graph, read_arguments
from capsule_pose_ros.ros.parameters import ARGUMENTS
from capsule_pose_ros.ros.supervisor import FAILED_STATUS

RESPAWN_DELAY_S = 0.5


def launch_description(fixed: Mapping[str, Any], *own_arguments: DeclareLaunchArgument) -> LaunchDescription:
    """`fixed` holds the arguments that a launch file sets itself, as text or as substitutions."""

    def start(context: LaunchContext) -> list[Node]:
        given = {name: value for name, value in context.launch_configurations.items() if name in ARGUMENTS}
        given |= {name: value if isinstance(value, str) else value.perform(context) for name, value in fixed.items()}
        return _actions(given)

    # The graph starts before the declarations: their defaults would hide the parameter file's values.
    declarations = [
        DeclareLaunchArgument(name, default_value=_text(each.default), description=each.metadata["help"])
        for name, each in ARGUMENTS.items()
        if name not in fixed
    ]
    return LaunchDescription([*own_arguments, OpaqueFunction(function=start), *declarations])


def _actions(arguments: Mapping[str, str]) -> list[Node]:
    graph = describe_graph(read_arguments(arguments))
    common = {"namespace": graph.options.namespace or None, "output": "screen"}
    actions = [
        Node(
            package="capsule_pose_ros",
            executable=name,
            parameters=[
                {
                    key: ParameterValue(value, value_type=_type(value))
                    for key, value in graph.ros_parameters(name).items()
                }
            ],
            respawn=True,
            respawn_delay=RESPAWN_DELAY_S,
            on_exit=_stop_on_failure,
            **common,
        )
        for name in graph.nodes
    ]
    if graph.options.rviz:
        parameters = [{"use_sim_time": graph.options.use_sim_time}]
        actions.append(
            Node(package="rviz2", executable="rviz2", arguments=graph.rviz_arguments, parameters=parameters, **common)
        )
    return actions


def _type(value: Any) -> Any:
    return str if isinstance(value, str) else None


def _stop_on_failure(event: ProcessExited, _: LaunchContext) -> list[Shutdown]:
    """A node that fails by itself has said why, and would fail again."""
    return [Shutdown(reason=f"{event.process_name} failed")] if event.returncode == FAILED_STATUS else []


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
