"""Video files."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.image import check_size

# FFmpeg makes times up for a bare stream of H.264, HEVC or JPEG frames, and counts them in one of these units.
BARE_STREAM_TICKS_HZ = (1_200_000, 25)
BARE_STREAM_RATE_HZ = 25
# What an AVI says of its length if its recorder could not go back to fill it in.
UNFINISHED_AVI_FRAMES = 2**30
# OpenCV reports a frame that it cannot decode as it does the end of the file. This many in a row are the end.
MAX_DAMAGED_FRAMES = 300
# A container's length includes the decoder's delay, which is up to this many frames.
MAX_DELAY_FRAMES = 4


class Video:
    """Frames are stamped with the file's own times, so dropped frames and a varying rate are kept.

    `rate_hz` replaces those times. Without either, `has_frame_times` is False and the stamps give only the order.

    `listed_frames` is an estimate: many containers state only a duration. After a whole pass, `left_out` counts the
    frames that were damaged or out of order, and `shortfall_s` is how much earlier they ended than the file says.
    """

    def __init__(self, path: Path, rate_hz: float | None = None) -> None:
        self.path, self._rate_hz = path, rate_hz
        reader = self._open()
        # For a file, OpenCV answers POS_AVI_RATIO with the unit of its times, in seconds.
        count, tick_s = reader.get(cv2.CAP_PROP_FRAME_COUNT), reader.get(cv2.CAP_PROP_POS_AVI_RATIO)
        self._is_bare = count <= 0 and any(math.isclose(tick_s * hz, 1) for hz in BARE_STREAM_TICKS_HZ)
        own_hz = BARE_STREAM_RATE_HZ if self._is_bare else max(reader.get(cv2.CAP_PROP_FPS), 1)
        self._own_period_s, self.left_out, self.shortfall_s = 1 / own_hz, 0, 0.0
        self._period_ns = 1e9 / (rate_hz or own_hz)
        self.size = int(reader.get(cv2.CAP_PROP_FRAME_WIDTH)), int(reader.get(cv2.CAP_PROP_FRAME_HEIGHT))
        self.listed_frames = int(count) if 0 < count < UNFINISHED_AVI_FRAMES else 0
        reader.release()

    @property
    def has_frame_times(self) -> bool:
        return bool(self._rate_hz) or not self._is_bare

    def require_frame_times(self) -> None:
        if not self.has_frame_times:
            raise InputError(
                f"{self.path} has no frame times: it is a bare stream, without a container such as MP4. "
                "Give the camera's frames per second with --rate."
            )

    def frames(self) -> Iterator[Frame]:
        """A frame stamped later than the next one is left out, so that it does not push all others into its future."""
        if self._rate_hz or self._is_bare:
            for number, each in enumerate(self._decoded()):
                yield Frame(round((number + self.left_out) * self._period_ns), each.image_bgr)
            return
        frames, last_ns = self._decoded(), None
        frame: Frame | None = next(frames)
        while frame:
            stamp_ns, following = frame.stamp_ns, next(frames, None)
            if last_ns is None or not (following and last_ns < following.stamp_ns < stamp_ns):
                # Some containers give no time for their last frames, and joined files start theirs anew.
                last_ns = stamp_ns if last_ns is None or stamp_ns > last_ns else last_ns + round(self._period_ns)
                yield Frame(last_ns, frame.image_bgr)
            else:
                self.left_out += 1
            frame = following

    def _decoded(self) -> Iterator[Frame]:
        reader, count, failures, self.left_out, end_s = self._open(), 0, 0, 0, 0.0
        try:
            while failures < MAX_DAMAGED_FRAMES:
                if (image_bgr := reader.read()[1]) is None:
                    failures += 1
                    continue
                count, self.left_out, failures = count + 1, self.left_out + failures, 0
                time_ms = reader.get(cv2.CAP_PROP_POS_MSEC)
                end_s = max(end_s, time_ms / 1e3)
                yield Frame(round(time_ms * 1e6), image_bgr)
        finally:
            reader.release()
        lacking = self.listed_frames - max(count + self.left_out, end_s / self._own_period_s + 1)
        self.shortfall_s = lacking * self._own_period_s if lacking > MAX_DELAY_FRAMES else 0.0
        if not count:
            raise InputError(f"{self.path} holds no frame that can be decoded. Convert it to MP4 or AVI.")

    def _open(self) -> cv2.VideoCapture:
        if not self.path.is_file():
            raise InputError(f"{self.path} is not a file. Check the path.")
        # OpenCV's other readers decode a whole image before they tell its size.
        reader = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        width, height = int(reader.get(cv2.CAP_PROP_FRAME_WIDTH)), int(reader.get(cv2.CAP_PROP_FRAME_HEIGHT))
        # FFmpeg takes a text file for a film of a terminal.
        if width <= 0 or reader.get(cv2.CAP_PROP_FOURCC) == int.from_bytes(b"ansi", "little"):
            raise InputError(f"{self.path} is not a video, or is damaged. Check the path, or convert it to MP4 or AVI.")
        check_size(width, height, self.path)
        reader.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return reader
