"""Runs the live graph on the simulated stomach, and shows its rate, latency and error. Ctrl-C ends it."""

import argparse
import math
import os

from capsule_pose_ros.cli.graph_arguments import seconds
from capsule_pose_ros.ros.parameters import CAMERA_NAMES, CameraParameters, PoseParameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=seconds, default=math.inf, metavar="N", help="stop after this long")
    parser.add_argument("--camera", choices=CAMERA_NAMES, default=CameraParameters.camera, help="the simulated camera")
    parser.add_argument("--model", default=PoseParameters.model, help="a folder, or a shipped model's name")


def run(arguments: argparse.Namespace) -> int:
    from capsule_pose_ros.ros.process import tune_process

    # A controller on the lab's network must never hear the demo.
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(name, None)
    tune_process()
    from capsule_pose_ros.ros.graph import describe_graph
    from capsule_pose_ros.ros.supervisor import Supervisor

    graph = describe_graph({"camera": arguments.camera, "model": arguments.model})
    with Supervisor(graph, log_level="error") as supervisor:
        print("Starting camera_node, pose_node and mocap_node. The first start compiles for a while.", flush=True)
        from capsule_pose_ros.ros.demo_monitor import DemoMonitor
        from capsule_pose_ros.ros.node import opened, spin

        with opened(DemoMonitor, []) as monitor:
            spin(monitor, lambda: supervisor.poll() or monitor.elapsed_s >= arguments.seconds)
            if not supervisor.has_failed:
                print(f"\n{monitor.summary()}")
    return int(supervisor.has_failed or (monitor.elapsed_s >= arguments.seconds and not monitor.poses.total))
