"""The nodes' executables; also `python -m capsule_pose_ros.cli.nodes NAME`."""

import importlib
import sys
from functools import partial

from capsule_pose_ros.cli.failures import exit_status
from capsule_pose_ros.ros.environment import tune_process
from capsule_pose_ros.ros.secret_source import scrub_command_line


def run_node(name: str) -> int:
    def run() -> None:
        scrub_command_line()
        tune_process()
        from capsule_pose_ros.ros.spinning import opened, spin

        module = importlib.import_module(f"capsule_pose_ros.ros.nodes.{name}")
        with opened(getattr(module, name.title().replace("_", ""))) as node:
            spin(node)

    return exit_status(name, run)


camera_node = partial(run_node, "camera_node")
pose_node = partial(run_node, "pose_node")
camera_pose_node = partial(run_node, "camera_pose_node")
mocap_node = partial(run_node, "mocap_node")
view_node = partial(run_node, "view_node")

if __name__ == "__main__":
    sys.exit(run_node(sys.argv[1]))
