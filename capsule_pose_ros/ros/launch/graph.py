"""Which nodes run, with which parameters. The launch files and the commands all read this one description."""

import json
import re
import socket
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.address import without_secrets
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.model import read_card
from capsule_pose_ros.formats.rig import load_rig
from capsule_pose_ros.formats.world_frame import choose_world_frame, is_untied, piece_frame, replay_frame
from capsule_pose_ros.ros.launch.parameter_file import read_parameter_file, refuse_unknown
from capsule_pose_ros.ros.nodes.camera_setup import set_up_camera
from capsule_pose_ros.ros.parameters import (
    ARGUMENTS,
    SIMULATOR,
    CameraParameters,
    GraphOptions,
    MocapParameters,
    PoseParameters,
    SharedParameters,
    ViewParameters,
    parameters_from,
    refuse_for_live_camera,
)
from capsule_pose_ros.ros.secret_source import SOURCE_VARIABLES, source_environment
from capsule_pose_ros.runtime.resources import NO_MODEL, resource_path

# With one_process, this executable runs those two nodes.
JOINT, JOINED = "camera_pose_node", ("camera_node", "pose_node")
# The poses go on without it.
OPTIONAL = "view_node"


@dataclass(frozen=True)
class Graph:
    """`nodes` maps each node to its parameters. `world_frame_id` is the frame of the first poses."""

    nodes: dict[str, SharedParameters]
    options: GraphOptions
    world_frame_id: str

    @property
    def executables(self) -> list[str]:
        if self.options.one_process and set(JOINED) <= set(self.nodes):
            return [JOINT, *(name for name in self.nodes if name not in JOINED)]
        return list(self.nodes)

    def ros_arguments(self, executable: str) -> list[str]:
        """Text is always quoted: ROS would read `y` as true, and `007` as a number."""
        values: dict[str, Any] = self._values(executable) | {"use_sim_time": self.options.use_sim_time}
        values |= {name: without_secrets(values[name]) for name in SOURCE_VARIABLES if name in values}
        rules = (f"{name}:={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
        return [word for rule in rules for word in ("-p", rule)]

    def environment(self, executable: str) -> Mapping[str, str]:
        """The variables that carry what `ros_arguments` leaves out."""
        return source_environment(self._values(executable))

    @property
    def outputs(self) -> list[str]:
        return [topic for node in self.nodes for topic in topics.OUTPUTS.get(node, ())]

    @property
    def rviz_arguments(self) -> list[str]:
        return ["--display-config", str(resource_path("config") / "capsule.rviz"), "--fixed-frame", self.world_frame_id]

    def _values(self, executable: str) -> dict[str, Any]:
        nodes = [self.nodes[name] for name in (JOINED if executable == JOINT else [executable]) if name in self.nodes]
        return {name: value for settings in nodes for name, value in asdict(settings).items()}


def read_arguments(arguments: Mapping[str, str]) -> dict[str, Any]:
    """The launch arguments, over the values of their parameter file."""
    for name in arguments:
        refuse_unknown(name, ARGUMENTS)
    return {**read_parameter_file(arguments.get("params_file", "")), **arguments}


def describe_graph(values: Mapping[str, Any], with_pose_node: bool = True) -> Graph:
    """Refuses what can never work before any process starts, so that it gets one message."""
    options, camera = parameters_from(GraphOptions, values), parameters_from(CameraParameters, values)
    pose, mocap = parameters_from(PoseParameters, values), parameters_from(MocapParameters, values)
    setup = set_up_camera(camera, options.use_sim_time) if camera.camera != "none" else None
    source = setup.source if setup else None
    if not re.fullmatch(r"(/[A-Za-z_]\w*)*/?", "/" + options.namespace.strip("/"), re.ASCII):
        raise InputError(f"`{options.namespace}` is not a ROS namespace. Use letters, digits, underscores and slashes.")
    rig = load_rig(camera.rig)
    card = read_card(pose.model) if with_pose_node and pose.model != NO_MODEL else None

    if source and source.is_live and card:
        refuse_for_live_camera(pose.model, card.world_frame_id)
    if source and camera.source == SIMULATOR and mocap.mocap == "auto":
        camera = replace(camera, natnet_port=camera.natnet_port or _free_port())
        address = f"natnet://127.0.0.1:{camera.natnet_port}"
        mocap = replace(mocap, mocap=address, rig="", body="", phantom_body="", up_axis="y", interface="")
    has_truth = source is not None and source.has_truth if mocap.mocap == "auto" else mocap.mocap.lower() != "none"
    camera = replace(camera, wait_for_mocap=mocap.mocap == "auto")

    # The truth is in metres, so it stays in the lab's frame beside a map that is not tied to the lab.
    named = (each.world_frame_id for each in (camera, card, rig, source) if each)
    lab_frame_id = choose_world_frame(*(name for name in named if name and not is_untied(name)))
    own_frame_id = card.world_frame_id if card else piece_frame(bool(setup and len(setup.lenses) > 1), 0)
    is_recording = setup.is_recording if setup else options.use_sim_time
    if is_recording:
        lab_frame_id = replay_frame(lab_frame_id if is_untied(own_frame_id) else own_frame_id)
    # The model can change while pose_node runs, so it is told of a replay or a simulation, but no model's name.
    is_staged = is_recording or (source is not None and not source.is_live)
    nodes = {
        "camera_node": source and replace(camera, world_frame_id=lab_frame_id),
        "pose_node": with_pose_node and (replace(pose, world_frame_id=lab_frame_id) if is_staged else pose),
        "mocap_node": has_truth and replace(mocap, world_frame_id=lab_frame_id),
        "view_node": options.view and parameters_from(ViewParameters, values),
    }
    frame_id = choose_world_frame(lab_frame_id, own_frame_id) if with_pose_node else lab_frame_id
    return Graph({name: settings for name, settings in nodes.items() if settings}, options, frame_id)


def _free_port() -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
