"""Records the camera, its calibration and the raw motion capture as a ROS 2 bag. Ctrl-C ends it."""

import argparse
import math
import time
from functools import partial
from pathlib import Path

from capsule_pose_ros.cli.arguments import add_graph_arguments, positive
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.ros.parameters import (
    SIMULATOR,
    GraphOptions,
    MocapParameters,
    PoseParameters,
    parameters_from,
)
from capsule_pose_ros.runtime.resources import NO_MODEL

# With --seconds nobody is watching, so a camera that never starts must end the command. The simulator always
# starts, but may have to compile first.
FIRST_IMAGE_TIMEOUT_S = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the bag's folder, which must be new")
    parser.add_argument(
        "--seconds", type=positive, default=math.inf, metavar="N", help="stop this long after the first image"
    )
    parser.add_argument(
        "--coverage", action="store_true", help="localize too, and show the share of the wall seen (as does view:=true)"
    )
    add_graph_arguments(parser, "OUT ")


def run(arguments: argparse.Namespace) -> int:
    from capsule_pose_ros.ros.environment import tune_process

    tune_process()
    from capsule_pose_ros.ros.launch.graph import describe_graph, read_arguments
    from capsule_pose_ros.ros.launch.supervisor import Supervisor

    values = read_arguments(given := dict(arguments.settings))
    files = (values.get(name) for name in ("source", "calibration", "rig", "params_file"))
    check_output(arguments.out, inputs=[Path(file).expanduser() for file in files if file])
    # The shipped model knows only the simulator, so any other source gets a map that grows.
    is_simulated = values.get("source", SIMULATOR) == SIMULATOR and values.get("camera") != "none"
    if not is_simulated and values.get("model", PoseParameters.model) == PoseParameters.model:
        values["model"] = given.get("model", NO_MODEL)
    graph = describe_graph(values, with_pose_node=arguments.coverage or parameters_from(GraphOptions, values).view)
    mocap = parameters_from(MocapParameters, values)
    may_never_start = math.isfinite(arguments.seconds) and not is_simulated
    give_up_s = time.monotonic() + (FIRST_IMAGE_TIMEOUT_S if may_never_start else math.inf)
    supervisor = Supervisor(graph, log_level="warn")
    from capsule_pose_ros.ros.spinning import opened, spin
    from capsule_pose_ros.ros.tools.recorder import Recorder

    with opened(partial(Recorder, arguments.out, graph, mocap), []) as recorder:
        recorder.rivals.refuse(graph.outputs)
        with supervisor:

            def is_done() -> bool:
                elapsed_s = recorder.elapsed_s
                is_late = elapsed_s >= arguments.seconds if elapsed_s else time.monotonic() > give_up_s
                return supervisor.poll() or (is_late and not recorder.awaits_mocap) or recorder.must_end

            spin(recorder, is_done)
            if recorder.elapsed_s or not supervisor.has_failed:
                print(recorder.finish())
    return int(supervisor.has_failed)
