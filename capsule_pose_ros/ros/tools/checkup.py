"""Tries a set-up by running its graph for a few seconds, apart from any controller, and reading the diagnostics."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticStatus

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.model import read_model
from capsule_pose_ros.ros.launch.graph import Graph, describe_graph
from capsule_pose_ros.ros.launch.supervisor import Supervisor
from capsule_pose_ros.ros.messages import status_values
from capsule_pose_ros.ros.parameters import (
    CameraParameters,
    GraphOptions,
    MocapParameters,
    PoseParameters,
    parameters_from,
)
from capsule_pose_ros.ros.spinning import opened, spin
from capsule_pose_ros.ros.tools.monitor import Monitor
from capsule_pose_ros.runtime.resources import NO_MODEL

PARTS = {"camera_node": "camera", "mocap_node": "mocap", "pose_node": "model"}
VERDICTS = {DiagnosticStatus.OK: "ok", DiagnosticStatus.WARN: "warning", DiagnosticStatus.ERROR: "FAILED"}
RELATIVE_TOPIC = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*)*", re.ASCII)
# Long enough for the first start on a machine, which compiles.
START_TIMEOUT_S = 180.0
# A report tells of one moment, and a busy machine can hold up a frame or a handshake. A real fault outlasts this.
RECOVERY_S = 5.0


@dataclass(frozen=True)
class Finding:
    part: str
    level: bytes
    text: str
    details: Mapping[str, str]

    @property
    def has_failed(self) -> bool:
        return self.level == DiagnosticStatus.ERROR

    def __str__(self) -> str:
        details = (f"\n{'':15}{name}: {value}" for name, value in self.details.items())
        return f"{VERDICTS[self.level]:8}{self.part:7}{self.text}{''.join(details)}"


def check_up(values: Mapping[str, Any], seconds: float) -> Iterator[Finding]:
    values, remaps = _set_apart(values)
    graph = describe_graph(values, with_pose_node=False)
    model, model_finding = parameters_from(PoseParameters, values).model, None
    try:
        if model != NO_MODEL:
            read_model(model)
        graph = describe_graph(values)
    except InputError as error:
        # A new rig has no model yet, and its owner has named none.
        level = DiagnosticStatus.WARN if model == PoseParameters.model else DiagnosticStatus.ERROR
        model_finding = Finding("model", level, str(error), {})

    statuses = _watch(graph, remaps, seconds)
    details = {
        "distribution": os.environ.get("ROS_DISTRO", "jazzy, from PyPI"),
        "middleware": rclpy.get_rmw_implementation_identifier(),
        "domain_id": os.environ.get("ROS_DOMAIN_ID", "0"),
    }
    if graph.nodes and not statuses:
        yield Finding("ROS", DiagnosticStatus.ERROR, "no node was heard. Check the firewall and /dev/shm", details)
    else:
        yield Finding("ROS", DiagnosticStatus.OK, "rclpy and tf2_msgs are installed", details)
    for node, part in PARTS.items():
        if status := statuses.get(node):
            yield Finding(part, status.level, status.message, status_values(status))
        elif node in graph.nodes:
            yield Finding(part, DiagnosticStatus.ERROR, f"{node} did not start. Any message of its own is above", {})
    if model_finding:
        yield model_finding


def _set_apart(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Moves the graph to a namespace of its own, and gives the rules that still connect it to topics outside."""
    camera, mocap = parameters_from(CameraParameters, values), parameters_from(MocapParameters, values)
    names = [topics.IMAGE, topics.CAMERA_INFO] if camera.camera == "none" else []
    # A name here that is no topic gives a rule that matches nothing.
    names += filter(RELATIVE_TOPIC.fullmatch, (mocap.mocap, mocap.phantom_body))
    home = PurePosixPath("/", parameters_from(GraphOptions, values).namespace)
    apart = {
        "namespace": f"doctor_{os.getpid()}",
        "publish_tf": False,
    }
    apart |= dict.fromkeys(("rviz", "view", "one_process"), False)
    return {**values, **apart}, [f"{name}:={home / name}" for name in names]


def _watch(graph: Graph, remaps: list[str], seconds: float) -> dict[str, DiagnosticStatus]:
    """Each node's diagnostics, `seconds` after the last of them has started."""
    deadline_s = time.monotonic() + START_TIMEOUT_S
    with (
        Supervisor(graph, "error", remaps) as supervisor,
        opened(partial(Monitor, "doctor", graph.options.namespace), []) as monitor,
    ):

        def is_done() -> bool:
            nonlocal deadline_s
            if all(name in monitor.statuses or process.poll() for name, process in supervisor.processes.items()):
                deadline_s = min(deadline_s, time.monotonic() + seconds)
            has_error = any(each.level == DiagnosticStatus.ERROR for each in monitor.statuses.values())
            return time.monotonic() > deadline_s + RECOVERY_S * has_error

        spin(monitor, is_done)
        if time.monotonic() < deadline_s:
            raise KeyboardInterrupt
        return monitor.statuses
