"""A rig's calibration: what turns raw motion capture and raw image stamps into the camera's true pose and time."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.pose_rows import pose_from_row
from capsule_pose_ros.formats.text import read_yaml
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID

FORMAT_VERSION = 1
# Anything beyond these was typed in milliseconds or millimetres.
MAX_LATENCY_S = 2.0
MAX_MARKER_OFFSET_M = 2.0
_KEYS = ("format_version", "world_frame_id", "camera_latency_s", "marker_T_camera", "mocap_T_phantom", "held_out")


@dataclass(frozen=True, eq=False)
class Rig:
    """`Rig()` changes nothing. `camera_latency_ns` is the whole amount to subtract from a camera's raw stamps.

    The world is the phantom's rigid body: as tracked, else as it stood at calibration. With neither it is the Z-up
    mocap world.
    """

    marker_T_camera: Pose = field(default_factory=Pose.identity)
    camera_latency_ns: int = 0
    mocap_T_phantom: Pose | None = None
    world_frame_id: str = DEFAULT_WORLD_FRAME_ID

    def camera_trajectory(self, marker: Trajectory, phantom: Trajectory | None = None) -> Trajectory:
        """world_T_camera at each of the marker's stamps, less those at which the phantom is hidden.

        Leave the phantom out only where it has no rigid body, not while that body is hidden.
        """
        if phantom is None:
            return marker.transformed(self.mocap_T_phantom and self.mocap_T_phantom.inverse(), self.marker_T_camera)
        phantom, covered = phantom.interpolate(marker.stamps_ns)
        camera = marker.select(covered).transformed(body_T_new=self.marker_T_camera)
        if not len(camera):
            return camera
        phantom_R_mocap = phantom.rotations.inv()
        positions_m = phantom_R_mocap.apply(camera.positions_m - phantom.positions_m)
        return Trajectory(camera.stamps_ns, positions_m, (phantom_R_mocap * camera.rotations).as_quat())


def format_rig(rig: Rig, held_out: dict[str, float] | None = None) -> str:
    """`held_out` records the calibration's residuals for people to read."""

    def pose(a_T_b: Pose | None) -> dict[str, list[float]] | None:
        if a_T_b is None:
            return None
        return {"position_m": a_T_b.position_m.round(8).tolist(), "quat_xyzw": a_T_b.quat_xyzw.round(9).tolist()}

    poses = pose(rig.marker_T_camera), pose(rig.mocap_T_phantom)
    values = FORMAT_VERSION, rig.world_frame_id, rig.camera_latency_ns / 1e9, *poses, held_out
    return yaml.safe_dump(dict(zip(_KEYS, values, strict=True)), sort_keys=False, default_flow_style=None)


def read_rig(path: Path) -> Rig:
    fields = read_yaml(path)

    def error(cause: str) -> InputError:
        return InputError(f"{path}: {cause}. Correct it, or run `capsule-pose calibrate rig` again.")

    def pose(key: str) -> Pose:
        try:
            (x, y, z), (qx, qy, qz, qw) = fields[key]["position_m"], fields[key]["quat_xyzw"]
            found = pose_from_row([_number(value) for value in (x, y, z, qx, qy, qz, qw)])
        except (KeyError, TypeError, ValueError):
            found = None
        if found is None:
            raise error(f"`{key}` needs `position_m: [x, y, z]` and a unit quaternion `quat_xyzw: [x, y, z, w]`")
        return found

    if "format_version" not in fields:
        raise error("it has no `format_version`, so it is not a rig calibration")
    if _number(fields["format_version"]) != FORMAT_VERSION:
        raise error(f"its format version is {fields['format_version']}, and this release reads {FORMAT_VERSION}")
    if unknown := [key for key in fields if key not in _KEYS]:
        raise error(f"`{unknown[0]}` is not one of {', '.join(_KEYS)}")
    latency_s = _number(fields.get("camera_latency_s"))
    if not abs(latency_s) <= MAX_LATENCY_S:
        raise error(f"`camera_latency_s` must be a number of seconds, at most {MAX_LATENCY_S:g}")
    marker_T_camera = pose("marker_T_camera")
    if math.hypot(*marker_T_camera.position_m) > MAX_MARKER_OFFSET_M:
        raise error(f"`marker_T_camera` is over {MAX_MARKER_OFFSET_M:g} m long, so it cannot be in metres")
    world_frame_id = fields.get("world_frame_id", DEFAULT_WORLD_FRAME_ID)
    if not isinstance(world_frame_id, str) or not re.fullmatch(r"\w[\w/]*", world_frame_id, re.ASCII):
        raise error("`world_frame_id` must be a name of letters, digits, underscores and slashes")
    mocap_T_phantom = None if fields.get("mocap_T_phantom") is None else pose("mocap_T_phantom")
    return Rig(marker_T_camera, round(latency_s * 1e9), mocap_T_phantom, world_frame_id)


def load_rig(name: str | Path | None) -> Rig | None:
    """For an optional argument."""
    return read_rig(Path(name).expanduser()) if name else None


def _number(value: Any) -> float:
    """NaN for anything else. YAML takes `1e-3` for text, and `no` for a boolean."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan
