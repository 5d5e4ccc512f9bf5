"""Every node parameter, with its default and meaning. The launch arguments and config/params.yaml come from here."""

import json
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, TypeVar

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.address import without_secrets
from capsule_pose_ros.devices.products import PRODUCTS
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID

SIMULATOR = "sim"


def parameter(default: Any, help: str, choices: tuple[str, ...] = (), settable: bool = False) -> Any:
    """One that is `settable` can be changed while the node runs."""
    return field(default=default, metadata={"help": help, "choices": choices, "settable": settable})


@dataclass(frozen=True)
class SharedParameters:
    world_frame_id: str = parameter(
        "", "The frame of a live camera's poses. Empty: the model's. It renames no replay and no simulation."
    )
    link_frame_id: str = parameter(
        "capsule_link", "The capsule's body: x forward, z up. A namespace prefixes the default."
    )
    optical_frame_id: str = parameter("camera_optical_frame", "The camera: x right, y down, z forward.")
    camera_xyz_m: tuple[float, ...] = parameter((0.0, 0.0, 0.0), "Where the lens sits in capsule_link, in metres.")
    camera_rpy_rad: tuple[float, ...] = parameter(
        (0.0, 0.0, 0.0), "The camera's roll, pitch and yaw in capsule_link, in radians. Zero looks along x, upright."
    )
    publish_tf: bool = parameter(True, "Whether the pose, the mounting and the truth go to TF as well.")
    rig: str = parameter("", "The file from `capsule-pose calibrate rig`: marker offset, phantom and camera latency.")
    body: str = parameter("", "The capsule's rigid body: Motive's name or id, or a TF frame. Empty: the only one.")


@dataclass(frozen=True)
class CameraParameters(SharedParameters):
    camera: str = parameter(
        "naneye",
        "The kind of camera; none when another node publishes the images.",
        (*PRODUCTS, "none"),
    )
    source: str = parameter(SIMULATOR, "sim, a device, a URL, tcp://HOST:PORT, a pipe, a video file, a run or a bag.")
    right_source: str = parameter("", "The right camera of a stereo capsule, if it is a live source of its own.")
    stereo: bool = parameter(False, "Whether the source has two cameras side by side. The simulator gains a second.")
    calibration: str = parameter(
        "", "The camera's calibration. Empty: the source's own, else ~/.ros/camera_info/CAMERA.yaml."
    )
    image_topic: str = parameter("", "The images of a bag that has several.")
    pose_topic: str = parameter("", "The ground truth of a bag that has several pose topics.")
    loop: bool = parameter(False, "Whether a video, run or bag starts again at its end.")
    wait_for_mocap: bool = parameter(False, "Whether a recording waits for mocap_node. The launch files set it.")
    width: int = parameter(0, "The image's width in pixels. 0: the camera's usual.")
    height: int = parameter(0, "The image's height in pixels. 0: the camera's usual.")
    rate_hz: float = parameter(0.0, "The frame rate that a live camera should have. 0: the camera's usual.")
    pixel_format: str = parameter(
        "", "What a device or raw stream sends: mjpeg, yuyv, bgra8, bayer_rggb10 and so on. Empty: its usual."
    )
    deinterlace: str = parameter(
        "auto", "Whether to keep one field only. auto: for voyager.", ("auto", "true", "false")
    )
    black_level: int = parameter(0, "Subtracted from a raw stream's pixels, in the sensor's counts.")
    gains_rgb: tuple[float, ...] = parameter((1.0, 1.0, 1.0), "A raw stream's white balance.")
    seed: int = parameter(1000, "Picks the simulated path. The shipped models were not trained on this one.")
    stomach: int = parameter(0, "Picks the simulated stomach. The shipped models know only number 0.")
    realistic: bool = parameter(
        False, "Whether the simulated capsule lies on the wall, and has a real sensor's faults."
    )
    natnet_port: int = parameter(0, "The loopback port on which the simulator serves NatNet. 0: any free one.")


@dataclass(frozen=True)
class PoseParameters(SharedParameters):
    model: str = parameter(
        "phantom", "A folder from `capsule-pose train`, a shipped model's name, or none to build a map.", settable=True
    )
    explore: bool = parameter(False, "Whether the model's map grows. Its files never change.", settable=True)
    save_to: str = parameter(
        "",
        "Where capsule/save_model and the node's end save a grown map. Empty: a dated folder, for the service alone.",
        settable=True,
    )
    position_tolerance_m: float = parameter(
        0.0, "The largest 95% position bound to publish. 0: the model's.", settable=True
    )
    rotation_tolerance_rad: float = parameter(
        0.0, "The largest 95% rotation bound to publish. 0: the model's.", settable=True
    )
    max_age_s: float = parameter(0.5, "No pose goes out for an image stamped longer ago than this. 0: any age.")
    unmeasured_latency_s: float = parameter(
        0.2, "How late the stamps of a live camera without a measured latency may be. 0: its driver stamps at capture."
    )
    deadline_s: float = parameter(0.1, "The QoS deadline offered with the pose. A slow camera lengthens it. 0: none.")
    odom_frame_id: str = parameter("capsule_odom", "While exploring, the TF frame in which the pose never jumps.")
    publish_pose_tf: bool = parameter(True, "False leaves the pose's transform to a filter, and keeps the mounting's.")
    position_sigma_floor_m: float = parameter(0.0, "For a filter: its square is added to the position's variances.")
    rotation_sigma_floor_rad: float = parameter(0.0, "For a filter: its square is added to the rotation's variances.")
    rehearse: bool = parameter(
        True, "Whether to warm the caches just before each frame, which spends CPU to cut the latency.", settable=True
    )
    image_transport: str = parameter(
        "auto",
        "Which images to take. auto: compressed ones if nobody publishes raw ones.",
        ("auto", "raw", "compressed"),
    )


@dataclass(frozen=True)
class MocapParameters(SharedParameters):
    mocap: str = parameter(
        "auto", "The ground truth: none, natnet://HOST, a PoseStamped topic, or /tf. auto: the source's own, if any."
    )
    phantom_body: str = parameter("", "The phantom's rigid body, TF frame or topic, if it has markers.")
    up_axis: str = parameter("y", "The up axis that Motive streams.", ("y", "z"))
    interface: str = parameter("", "This machine's IP address on Motive's network. Empty: that of the route to Motive.")
    truth_frame_id: str = parameter("capsule_truth", "The TF frame of the true capsule_link.")


@dataclass(frozen=True)
class ViewParameters(SharedParameters):
    view_port: int = parameter(8080, "The live view's port on 127.0.0.1, or the next free one. 0: any free one.")


@dataclass(frozen=True)
class GraphOptions:
    """Launch arguments that belong to no node."""

    view: bool = parameter(False, "Whether to serve the live view to a browser on this machine.")
    one_process: bool = parameter(False, "Whether camera_node and pose_node share a process, and copy no images.")
    rviz: bool = parameter(False, "Whether to open RViz.")
    use_sim_time: bool = parameter(False, "Whether to follow /clock. camera_node publishes it for a recording.")
    namespace: str = parameter("", "The namespace of the nodes and their topics.")
    params_file: str = parameter("", "A ROS parameter file. Empty: the shipped config/params.yaml.")


NODES: dict[str, type[SharedParameters]] = {
    "camera_node": CameraParameters,
    "pose_node": PoseParameters,
    "mocap_node": MocapParameters,
    "view_node": ViewParameters,
}
_FIELDS = {each.name: each for listed in (fields(GraphOptions), *map(fields, NODES.values())) for each in listed}
# In the order of the help: what most users set comes first.
ARGUMENTS = {name: _FIELDS[name] for name in ("camera", "source", "model", "mocap", "calibration", "rig", *_FIELDS)}

P = TypeVar("P", bound=SharedParameters | GraphOptions)
S = TypeVar("S", bound=SharedParameters)


def parameters_from(kind: type[P], values: Mapping[str, Any]) -> P:
    """Takes those of `values` that are parameters of this kind, as text or as YAML reads them."""
    return kind(**{each.name: checked(each, values[each.name]) for each in fields(kind) if each.name in values})


def in_namespace(settings: S, namespace: str) -> S:
    """TF has no namespaces, so the capsule's default frames take the node's as a prefix. Other names stay as given."""
    prefix = namespace.strip("/")
    names: dict[str, Any] = {}
    for each in fields(settings):
        if each.name in ("link_frame_id", "optical_frame_id", "odom_frame_id", "truth_frame_id"):
            name = getattr(settings, each.name)
            names[each.name] = (f"{prefix}/{name}" if name == each.default else name).lstrip("/")
    return replace(settings, **names)


def refuse_for_live_camera(model: str, model_frame_id: str) -> None:
    if model_frame_id == SIMULATED_WORLD_FRAME_ID:
        raise InputError(
            f"The model {model} knows only the simulated stomach, so it cannot localize a live camera. "
            "Train a model of your own scene (docs/rig.md) and pass model:=FOLDER, or build a map with model:=none."
        )


def default_text(parameter: Field[Any]) -> str:
    """As a user would type it."""
    default = parameter.default
    return default if isinstance(default, str) else json.dumps(default, separators=(",", ":"))


def checked(parameter: Field[Any], value: Any) -> Any:
    default, choices = parameter.default, parameter.metadata["choices"]
    try:
        # ROS reads an unquoted y as true.
        result = "y" if value is True and "y" in choices else _convert(value, default)
        if not choices:
            return result
        if result.lower() in choices:
            return result.lower()
    except (ValueError, TypeError, KeyError):
        pass
    kinds = {bool: "true or false", int: "a whole number, 0 or more", float: "a number such as 0.5, 0 or more"}
    expected = kinds.get(type(default), "three numbers, as in [0.0, 0.1, 0.2]" if type(default) is tuple else "text")
    raise InputError(
        f"{parameter.name} cannot be `{without_secrets(str(value))}`. Give {' or '.join(choices) or expected}."
    )


def _convert(value: Any, like: Any) -> Any:
    if isinstance(like, bool):
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if isinstance(like, str):
        if isinstance(value, list | dict):
            raise TypeError
        return "" if value is None else str(value)
    if isinstance(like, tuple):
        numbers = tuple(map(float, value.strip("[]() ").split(",") if isinstance(value, str) else value))
        if len(numbers) != len(like) or not math.isfinite(sum(numbers)):
            raise ValueError
        return numbers
    number = type(like)(str(value))
    if not 0 <= number < 2**31:
        raise ValueError
    return number
