"""The graph as actions of ROS 2's launch system."""

from collections.abc import Mapping
from typing import Any

from ament_index_python import PackageNotFoundError, get_package_prefix
from launch import Action, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction, TimerAction
from launch.events.process import ProcessExited
from launch_ros.actions import Node

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.environment import require_supported_ros
from capsule_pose_ros.ros.launch.graph import OPTIONAL, describe_graph, read_arguments
from capsule_pose_ros.ros.launch.parameter_file import read_parameter_file
from capsule_pose_ros.ros.launch.supervisor import FAILED_STATUS, NO_RVIZ
from capsule_pose_ros.ros.parameters import ARGUMENTS, default_text
from capsule_pose_ros.ros.secret_source import scrub_command_line

RESPAWN_DELAY_S = 0.5


class _Taken(str):
    """An argument that an earlier include has taken. Launch leaves an include's arguments set for all that follow."""


def launch_description(fixed: Mapping[str, Any], *own_arguments: DeclareLaunchArgument) -> LaunchDescription:
    """`fixed` holds the arguments that a launch file sets itself, as text or as substitutions."""
    scrub_command_line()
    require_supported_ros()

    def start(context: LaunchContext) -> list[Action]:
        given = _take_arguments(context)
        given |= {name: value if isinstance(value, str) else value.perform(context) for name, value in fixed.items()}
        return [_once_all_is_read(context, _nodes(given))]

    # Declared in a scope of their own: their defaults would hide a parameter file's values, here or in a later include.
    declarations = [
        DeclareLaunchArgument(name, default_value=default_text(each), description=each.metadata["help"])
        for name, each in ARGUMENTS.items()
        if name not in fixed
    ]
    return LaunchDescription([*own_arguments, OpaqueFunction(function=start), GroupAction(declarations)])


def _take_arguments(context: LaunchContext) -> dict[str, str]:
    """An include's own `params_file` wins over what an earlier include left behind, but not over the command line."""
    given = {name: value for name, value in context.launch_configurations.items() if name in ARGUMENTS}
    context.launch_configurations.update({name: _Taken(value) for name, value in given.items()})
    file = given.get("params_file", "")
    own = read_parameter_file(file) if file and not isinstance(file, _Taken) else {}
    return {
        name: str(value)
        for name, value in given.items()
        if not (isinstance(value, _Taken) and name in own) or f"{name}:={value}" in context.argv
    }


def _once_all_is_read(context: LaunchContext, nodes: list[Node]) -> Action:
    """Launch fails to stop processes that are just starting when an error comes, as from a later include."""
    configurations, environment = dict(context.launch_configurations), dict(context.environment)

    def in_this_scope(later: LaunchContext) -> list[Node]:
        later.launch_configurations.clear()
        later.launch_configurations.update(configurations)
        later.environment.update(environment)
        return nodes

    return TimerAction(period=0.0, actions=[GroupAction([OpaqueFunction(function=in_this_scope)])])


def _nodes(arguments: Mapping[str, str]) -> list[Node]:
    graph = describe_graph(read_arguments(arguments))
    if graph.options.rviz:
        try:
            get_package_prefix("rviz2")
        except PackageNotFoundError:
            raise InputError(NO_RVIZ) from None

    def node(package: str, executable: str, **options: Any) -> Node:
        options |= {"namespace": graph.options.namespace or None, "ros_arguments": graph.ros_arguments(executable)}
        return Node(
            package=package,
            executable=executable,
            output="screen",
            additional_env=graph.environment(executable),
            **options,
        )

    restarted = {"respawn": True, "respawn_delay": RESPAWN_DELAY_S, "on_exit": _stop_on_failure}
    ours = [node("capsule_pose_ros", name, **({} if name == OPTIONAL else restarted)) for name in graph.executables]
    rviz = [node("rviz2", "rviz2", arguments=graph.rviz_arguments)] if graph.options.rviz else []
    return [*ours, *rviz]


def _stop_on_failure(event: ProcessExited, _: LaunchContext) -> None:
    """A node that fails by itself would fail again. Only an exception gives the launch a non-zero status."""
    if event.returncode == FAILED_STATUS:
        raise InputError(f"{event.process_name} has failed; its message is above.")
