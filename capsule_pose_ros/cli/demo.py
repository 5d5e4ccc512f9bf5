"""Runs the live graph on the simulated stomach, and shows its rate, latency and error. Ctrl-C ends it."""

import argparse
import math
from functools import partial

from capsule_pose_ros.cli.arguments import add_model, add_simulated_camera, positive
from capsule_pose_ros.ros.parameters import CameraParameters, PoseParameters
from capsule_pose_ros.runtime.resources import NO_MODEL

# No shipped model has seen this simulated stomach.
UNKNOWN_STOMACH = 7
NEXT_STEPS = {
    False: "Next, watch it map a stomach that it has never seen:\n  capsule-pose demo --explore",
    True: (
        "Next, calibrate your own camera (`capsule-pose calibrate camera --help`), and let it map what it sees:\n"
        "  capsule-pose localize source:=/dev/video0 calibration:=camera.yaml model:=none view:=true"
    ),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=positive, default=math.inf, metavar="N", help="stop after this long")
    add_simulated_camera(parser)
    add_model(parser)
    parser.add_argument("--explore", action="store_true", help="map an unknown stomach, or grow the map of --model")
    parser.add_argument("--stereo", action="store_true", help="give the capsule a second camera")
    parser.add_argument("--no-view", action="store_true", help="serve no live view to the browser")


def run(arguments: argparse.Namespace) -> int:
    from capsule_pose_ros.ros.environment import stay_on_this_machine, tune_process

    stay_on_this_machine()
    tune_process()
    from capsule_pose_ros.ros.launch.graph import describe_graph
    from capsule_pose_ros.ros.launch.supervisor import Supervisor

    values = {name: getattr(arguments, name) for name in ("camera", "model", "explore", "stereo")}
    if arguments.explore and arguments.model == PoseParameters.model:
        values |= {"model": NO_MODEL, "stomach": UNKNOWN_STOMACH}
    # With the other cameras or models, too many frames of a capsule that lies on the wall have no pose.
    values["realistic"] = (values["camera"], values["model"]) == (CameraParameters.camera, PoseParameters.model)
    explores = arguments.explore or arguments.model == NO_MODEL
    graph = describe_graph({**values, "view": not arguments.no_view})
    supervisor = Supervisor(graph, log_level="error")
    from capsule_pose_ros.ros.spinning import opened, spin
    from capsule_pose_ros.ros.tools.demo_monitor import DemoMonitor

    with opened(partial(DemoMonitor, explores), []) as monitor:
        monitor.rivals.refuse(graph.outputs)
        with supervisor:
            print(f"Starting {', '.join(graph.nodes)}. The first start compiles for a while.", flush=True)
            spin(monitor, lambda: supervisor.poll() or monitor.elapsed_s >= arguments.seconds)
            if not supervisor.has_failed:
                print(f"\n{monitor.summary()}\n\n{NEXT_STEPS[explores]}")
    return int(supervisor.has_failed or (monitor.elapsed_s >= arguments.seconds and not monitor.poses.total))
