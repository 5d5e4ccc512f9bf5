"""USB cameras and analog grabbers, through Video4Linux."""

import os
import time
from collections.abc import Iterator
from threading import Event

import cv2

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.capture import Capture, CaptureSettings, LiveSource
from capsule_pose_ros.formats.image import Encoding

# In the order in which they are tried. Over USB 2, only MJPEG reaches the full rate at 720p.
USUAL_FORMATS = {"mjpeg": "MJPG", "yuyv": "YUYV", "uyvy": "UYVY", "nv12": "NV12", "bgr8": "BGR3", "rgb8": "RGB3"}
FORMATS = USUAL_FORMATS | {"mono8": "GREY", "mono16": "Y16 ", "yuv422": "UYVY", "yuv422_yuy2": "YUYV"}
# A driver's stamp that is older than this, or lies ahead, is not on the monotonic clock.
MAX_AGE_NS = 2 * 10**9
MIN_RATE_SHARE = 0.9


class V4l2Camera(LiveSource):
    """Takes the driver's buffers as they are, so that MJPEG passes through and a short frame shows."""

    def __init__(self, path: str, settings: CaptureSettings) -> None:
        super().__init__(path, settings)
        if settings.pixel_format and settings.pixel_format not in FORMATS:
            raise InputError(f"{path} cannot be read as `{settings.pixel_format}`. Use one of {', '.join(FORMATS)}.")

    def captures(self, stop: Event) -> Iterator[Capture]:
        if not os.access(self.name, os.R_OK | os.W_OK):
            raise InputError(
                f"{self.name} is missing or closed to you. Plug the camera in, and join the group `video`."
            )
        device = cv2.VideoCapture(os.path.realpath(self.name), cv2.CAP_V4L2)
        try:
            if not device.isOpened():
                raise InputError(f"{self.name} is busy or is not a camera. Close other programs that use it.")
            encoding = self._configure(device)
            while not stop.is_set():
                if not device.grab():
                    raise InputError(f"{self.name} stopped giving frames. Check its cable.")
                stamp_ns = _wall_time_ns(round(device.get(cv2.CAP_PROP_POS_MSEC) * 1e6))
                buffer = device.retrieve()[1]
                yield from self._decode(stamp_ns, b"" if buffer is None else buffer.tobytes(), encoding)
        finally:
            device.release()

    def _configure(self, device: cv2.VideoCapture) -> str:
        """OpenCV falls back in silence when a request is refused, so each one is read back. Returns the encoding."""
        settings = self.settings
        wanted = [settings.pixel_format] if settings.pixel_format else list(USUAL_FORMATS)
        size = None
        for encoding in wanted:
            fourcc = cv2.VideoWriter.fourcc(*FORMATS[encoding])
            device.set(cv2.CAP_PROP_FOURCC, fourcc)
            device.set(cv2.CAP_PROP_FRAME_WIDTH, settings.width)
            device.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.height)
            if device.get(cv2.CAP_PROP_FOURCC) == fourcc:
                size = int(device.get(cv2.CAP_PROP_FRAME_WIDTH)), int(device.get(cv2.CAP_PROP_FRAME_HEIGHT))
                if size == (settings.width, settings.height):
                    break
        if size is None:
            raise InputError(
                f"{self.name} refuses {', '.join(wanted)}. See `v4l2-ctl --list-formats-ext` for its formats."
            )
        settings.require_size(self.name, *size)
        device.set(cv2.CAP_PROP_FPS, settings.rate_hz)
        device.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        rate_hz = device.get(cv2.CAP_PROP_FPS)
        slow = 0 < rate_hz < MIN_RATE_SHARE * settings.rate_hz
        self.warning = f"{self.name} runs at {rate_hz:g} fps as {encoding}, not {settings.rate_hz:g}." if slow else ""
        return encoding

    def _decode(self, stamp_ns: int, data: bytes, encoding: str) -> Iterator[Capture]:
        if encoding == "mjpeg":
            yield from self._from_jpeg(stamp_ns, data)
            return
        try:
            step = len(data) // Encoding.named(encoding).rows(self.settings.height)
            yield Capture(stamp_ns, self.settings.decode(data, encoding, step))
        except InputError:
            self.damaged += 1


def _wall_time_ns(driver_ns: int) -> int:
    """The driver stamps each buffer on the monotonic clock. Where it does not, arrival stands in."""
    age_ns = time.monotonic_ns() - driver_ns
    return time.time_ns() - (age_ns if 0 <= age_ns < MAX_AGE_NS else 0)
