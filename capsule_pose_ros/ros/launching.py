"""The graph as actions of ROS 2's launch system."""

from collections.abc import Mapping
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.graph import describe_graph, read_arguments
from capsule_pose_ros.ros.parameters import ARGUMENTS, default_text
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
        DeclareLaunchArgument(name, default_value=default_text(each), description=each.metadata["help"])
        for name, each in ARGUMENTS.items()
        if name not in fixed
    ]
    return LaunchDescription([*own_arguments, OpaqueFunction(function=start), *declarations])


def _actions(arguments: Mapping[str, str]) -> list[Node]:
    graph = describe_graph(read_arguments(arguments))

    def node(package: str, executable: str, **options: Any) -> Node:
        options |= {"namespace": graph.options.namespace or None, "ros_arguments": graph.ros_arguments(executable)}
        return Node(package=package, executable=executable, output="screen", **options)

    restarted = {"respawn": True, "respawn_delay": RESPAWN_DELAY_S, "on_exit": _stop_on_failure}
    rviz = [node("rviz2", "rviz2", arguments=graph.rviz_arguments)] if graph.options.rviz else []
    return [*(node("capsule_pose_ros", name, **restarted) for name in graph.nodes), *rviz]


def _stop_on_failure(event: ProcessExited, _: LaunchContext) -> None:
    """A node that fails by itself would fail again. Only an exception gives the launch a non-zero status."""
    if event.returncode == FAILED_STATUS:
        raise InputError(f"{event.process_name} has failed; its message is above.")
