"""Video files."""

from collections.abc import Iterator
from pathlib import Path

import cv2

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.image import check_size


class Video:
    """Frames are stamped with the file's own times, so dropped frames and a varying rate are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        reader = self._open()
        self._period_ns = round(1e9 / max(reader.get(cv2.CAP_PROP_FPS), 1))
        self.listed_frames = max(int(reader.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        check_size(int(reader.get(cv2.CAP_PROP_FRAME_WIDTH)), int(reader.get(cv2.CAP_PROP_FRAME_HEIGHT)), path)
        reader.release()

    def frames(self) -> Iterator[Frame]:
        reader, last_ns = self._open(), None
        try:
            while (image_bgr := reader.read()[1]) is not None:
                stamp_ns = round(reader.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
                # Some containers give no time for their last frames, or for any.
                last_ns = stamp_ns if last_ns is None or stamp_ns > last_ns else last_ns + self._period_ns
                yield Frame(last_ns, image_bgr)
        finally:
            reader.release()
        if last_ns is None:
            raise InputError(f"{self.path} holds no frame that can be decoded. Convert it to MP4 or AVI.")

    def _open(self) -> cv2.VideoCapture:
        if not self.path.is_file():
            raise InputError(f"{self.path} is not a file. Check the path.")
        reader = cv2.VideoCapture(str(self.path.resolve()))
        if not reader.isOpened():
            raise InputError(f"{self.path} is not a video, or is damaged. Check the path, or convert it to MP4 or AVI.")
        reader.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return reader
