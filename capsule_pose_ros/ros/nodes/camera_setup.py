"""From `camera_node`'s parameters to its source, calibration and latency. Opens no device."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.capture import CaptureSettings, Source
from capsule_pose_ros.devices.products import PRODUCTS
from capsule_pose_ros.devices.sources import live_kind, open_source
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.rig import Rig, load_rig
from capsule_pose_ros.formats.stereo import read_right_camera, right_calibration_path, stereo_matrices
from capsule_pose_ros.ros.environment import ros_home
from capsule_pose_ros.ros.nodes.simulator import SimulatedSource
from capsule_pose_ros.ros.parameters import SIMULATOR, CameraParameters


@dataclass(frozen=True)
class Lens:
    """`camera` is None if uncalibrated. A new calibration goes to `path`; None if the source has its own.

    `stereo` holds R and P for one camera of two.
    """

    camera: CameraModel | None
    path: Path | None
    stereo: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class CameraSetup:
    """`sources` and `lenses` have the left camera first. One source may serve two lenses, `side_by_side` or not.

    `latency_ns` is to be subtracted from the sources' stamps; None if it is not known.
    """

    sources: list[Source]
    lenses: list[Lens]
    rate_hz: float
    latency_ns: int | None
    side_by_side: bool = False

    @property
    def source(self) -> Source:
        return self.sources[0]

    @property
    def is_recording(self) -> bool:
        return not (self.source.is_live or isinstance(self.source, SimulatedSource))


def set_up_camera(settings: CameraParameters, recorded_stamps: bool = False) -> CameraSetup:
    if settings.camera not in PRODUCTS:
        raise InputError(f"camera_node needs to know its camera. Set `camera` to one of {', '.join(PRODUCTS)}.")
    if settings.right_source and (
        settings.source == SIMULATOR or not (live_kind(settings.source) and live_kind(settings.right_source))
    ):
        raise InputError(
            "right_source goes with two live sources. Join two recordings with `capsule-pose import --right`, "
            "or give the simulator stereo:=true."
        )
    usual = PRODUCTS[settings.camera]
    if settings.source == SIMULATOR:
        simulated = SimulatedSource(settings)
        return CameraSetup([simulated], _lenses(simulated.camera, simulated.right), simulated.rate_hz, 0)

    is_halved = settings.stereo and not settings.right_source
    capture = CaptureSettings(
        (settings.width or usual.width) * (1 + is_halved),
        settings.height or usual.height,
        settings.rate_hz or usual.rate_hz,
        settings.pixel_format,
        usual.interlaced if settings.deinterlace == "auto" else settings.deinterlace == "true",
        settings.black_level,
        settings.gains_rgb,
        settings.loop,
        recorded_stamps,
        settings.image_topic,
        settings.pose_topic,
        settings.body,
    )
    rig = load_rig(settings.rig)
    given = Path(settings.calibration).expanduser() if settings.calibration else None
    try:
        names = [settings.source, *filter(None, [settings.right_source])]
        source, *_ = sources = [open_source(name, capture, rig, given) for name in names]
    except InputError as error:
        raise InputError(as_arguments(str(error))) from None
    if source.is_live and recorded_stamps:
        raise InputError("A live camera cannot run on simulated time. Set use_sim_time:=false.")
    # A recording's reader has applied the rig's latency already.
    # A rig that was calibrated from a video and a CSV has none, and holds zero.
    latency_ns = ((rig or Rig()).camera_latency_ns or None) if source.is_live else 0
    if source.camera and not given:
        if is_halved and not source.right:
            raise InputError(f"{settings.source} is calibrated as one camera. Leave out stereo:=true.")
        return CameraSetup(sources, _lenses(source.camera, source.right), capture.rate_hz, latency_ns)

    path = given or ros_home() / "camera_info" / f"{settings.camera}.yaml"
    camera = source.camera or (read_camera(path) if given or path.exists() else None)
    lenses = [Lens(camera, path)]
    if settings.stereo or settings.right_source or source.right:
        paths = path, right_calibration_path(path)
        right = read_right_camera(*paths) if camera and paths[1].exists() else source.right
        lenses = _lenses(camera, right, paths) if camera and right else [*lenses, Lens(None, paths[1])]
    return CameraSetup(sources, lenses, capture.rate_hz, latency_ns, is_halved and not source.right)


def as_arguments(message: str) -> str:
    """A reader's advice names the options of the commands. The graph has arguments of the same names."""
    return re.sub(r"(?<![\w-])(?<!import )--(image-topic|pose-topic|body|rig|calibration)\b", _as_argument, message)


def _as_argument(option: re.Match[str]) -> str:
    return f"{option[1].replace('-', '_')}:={'FILE' if option[1] in ('rig', 'calibration') else 'NAME'}"


def _lenses(camera: CameraModel, right: RightCamera | None, paths: Sequence[Path | None] = (None, None)) -> list[Lens]:
    if right is None:
        return [Lens(camera, paths[0])]
    return list(map(Lens, (camera, right.camera), paths, stereo_matrices(camera, right)))
