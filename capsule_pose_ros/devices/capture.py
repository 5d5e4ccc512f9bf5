"""What every source of frames takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Event

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.devices.address import without_secrets
from capsule_pose_ros.devices.stamping import Stamper
from capsule_pose_ros.formats.encodings import decode_image
from capsule_pose_ros.formats.image import check_size, decode_compressed

# A live source that gives no frame for this long is opened anew.
SILENCE_S = 2.0


@dataclass(frozen=True)
class CaptureSettings:
    """The format that a live source must have. A recording keeps its own.

    `pixel_format` is a ROS encoding, `mjpeg`, or "" for the source's usual one. `black_level`, in the sensor's counts,
    and `gains_rgb` apply to uncompressed frames. `loop` and `recorded_stamps` apply to recordings, and the last three
    choose among a bag's topics and TF frames.
    """

    width: int
    height: int
    rate_hz: float
    pixel_format: str = ""
    deinterlace: bool = False
    black_level: int = 0
    gains_rgb: tuple[float, ...] = (1.0, 1.0, 1.0)
    loop: bool = False
    recorded_stamps: bool = False
    image_topic: str = ""
    pose_topic: str = ""
    body: str = ""

    def __post_init__(self) -> None:
        check_size(self.width, self.height, "The camera's frame")
        if not 0 < self.rate_hz <= 1000:
            raise InputError(f"The camera's rate is {self.rate_hz} Hz. Give one above 0 and up to 1000.")
        if self.black_level < 0 or len(self.gains_rgb) != 3 or not all(0 < gain < 100 for gain in self.gains_rgb):
            raise InputError("The camera needs a black level of 0 or more, and three gains between 0 and 100.")

    def decode(self, data: bytes | bytearray | np.ndarray, encoding: str, step: int) -> np.ndarray:
        return decode_image(data, self.width, self.height, step, encoding, False, self.black_level, self.gains_rgb)

    def require_size(self, source: object, width: int, height: int) -> None:
        if (width, height) != (self.width, self.height):
            raise InputError(
                f"{source} gives {width}x{height}, not {self.width}x{self.height}. "
                "Choose the right `camera`, or set its width and height."
            )


@dataclass(frozen=True, eq=False)
class Capture:
    """`stamp_ns` is on the clock of `time.time_ns`, and the camera's latency is not yet subtracted.

    `jpeg` is the same image as the camera compressed it. `world_T_camera` is a recording's own ground truth.
    `right_bgr` is the right image of a source that has both.
    """

    stamp_ns: int
    image_bgr: np.ndarray
    jpeg: bytes | None = None
    world_T_camera: Pose | None = None
    right_bgr: np.ndarray | None = None


class Source(ABC):
    """`camera`, `right`, `world_frame_id` and `has_truth` describe a recording. A `warning` stops no frames."""

    is_live = True
    camera: CameraModel | None = None
    right: RightCamera | None = None
    world_frame_id: str | None = None
    has_truth = False
    deinterlace = False
    warning = ""
    dropped = 0
    damaged = 0

    @property
    def withheld(self) -> int:
        """Whole frames that were left out because their age is unknown."""
        return 0

    @property
    def delay_warning(self) -> str:
        return ""

    @abstractmethod
    def captures(self, stop: Event) -> Iterator[Capture]:
        """Opens the source and yields frames as they come, until `stop`. Raises InputError or OSError when it fails."""


class LiveSource(Source):
    """`name` is how messages call it. The address may hold a password, and serves only to open the source."""

    def __init__(self, address: str, settings: CaptureSettings) -> None:
        self._address, self.name = address, without_secrets(address)
        self.settings, self.deinterlace = settings, settings.deinterlace
        self._stamper = Stamper()

    @property
    def withheld(self) -> int:
        return self._stamper.withheld

    @property
    def delay_warning(self) -> str:
        warning = self._stamper.warning
        return warning and f"{self.name} {warning}"

    def _from_jpeg(self, stamp_ns: int | None, jpeg: bytes) -> Iterator[Capture]:
        """The capture, or nothing if the frame is damaged or has no stamp."""
        if stamp_ns is None:
            return
        try:
            image_bgr = decode_compressed(jpeg)
        except InputError:
            self.damaged += 1
            return
        self.settings.require_size(self.name, *image_bgr.shape[1::-1])
        yield Capture(stamp_ns, image_bgr, jpeg)
