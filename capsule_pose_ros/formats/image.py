"""JPEG and PNG images as 8-bit BGR, and the sizes that an image may have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError

MIN_IMAGE_SIDE_PX = 4
MAX_IMAGE_SIDE_PX = 4096

_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG"


@dataclass(frozen=True, eq=False)
class EncodedFrame:
    """A frame as the bytes of a JPEG or PNG file, so that it can be stored without being compressed again."""

    stamp_ns: int
    data: bytes

    @property
    def suffix(self) -> str:
        return ".png" if self.data.startswith(_PNG_START) else ".jpg"


def check_size(width: int, height: int, what: object = "The image") -> None:
    if not (MIN_IMAGE_SIDE_PX <= width <= MAX_IMAGE_SIDE_PX and MIN_IMAGE_SIDE_PX <= height <= MAX_IMAGE_SIDE_PX):
        raise InputError(
            f"{what} is {width}x{height}, and a side must be {MIN_IMAGE_SIDE_PX} to {MAX_IMAGE_SIDE_PX} pixels. "
            "Check the camera's format."
        )


def decode_compressed(data: Any, what: object = "A compressed image") -> np.ndarray:
    """A JPEG or PNG in any buffer. Its EXIF orientation is ignored, as a calibration describes the sensor's pixels."""
    buffer = np.frombuffer(data, np.uint8)
    try:
        whole = len(buffer) and not _is_cut_jpeg(buffer)
        image = cv2.imdecode(buffer, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION) if whole else None
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{what} is cut short, damaged, or neither JPEG nor PNG. Check where it came from.")
    check_size(image.shape[1], image.shape[0], what)
    return image


def read_image(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} is missing. Restore it, or take it out of the list of frames.")
    return decode_compressed(path.read_bytes(), path)


def _is_cut_jpeg(buffer: np.ndarray) -> bool:
    """libjpeg fills what a short frame lacks with grey. Cameras pad after the end marker, so it need not come last."""
    if buffer[:2].tobytes() != _JPEG_START or buffer[-2:].tobytes() == _JPEG_END:
        return False
    data = buffer.tobytes()
    return data.rfind(_JPEG_END) < data.rfind(b"\xff\xda")


def check_fits(what: object, image: np.ndarray, camera: CameraModel) -> None:
    if image.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"{what} is {image.shape[1]}x{image.shape[0]}, but the calibration is for {camera.width}x{camera.height}. "
            "Use the calibration of this camera at this size."
        )
