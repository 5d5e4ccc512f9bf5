"""Images as 8-bit BGR: JPEG and PNG files, the sizes that an image may have, and interlaced video's fields."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame

JPEG_QUALITY = 95
MIN_IMAGE_SIDE_PX = 4
MAX_IMAGE_SIDE_PX = 4096
# Room for the largest image, uncompressed, with four channels of 16 bits.
MAX_IMAGE_BYTES = 150_000_000
# The formats that OpenCV is allowed to decode, by the names of Pillow's plugins, which are loaded as they are needed.
_FORMATS = "Jpeg", "Png", "Bmp", "Tiff", "Ppm", "Jpeg2K", "Sun", "WebP"

_JPEG_START, _JPEG_END, _PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG"


@dataclass(frozen=True, eq=False)
class EncodedFrame:
    """A frame as the bytes of a JPEG or PNG file, so that it can be stored without being compressed again."""

    stamp_ns: int
    data: bytes
    right_data: bytes | None = None


AnyFrame = Frame | EncodedFrame


def encoded(frame: AnyFrame, suffix: str = ".png") -> EncodedFrame:
    if isinstance(frame, EncodedFrame):
        return frame
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if suffix == ".jpg" else []
    images = (image for image in (frame.image_bgr, frame.right_bgr) if image is not None)
    return EncodedFrame(frame.stamp_ns, *(cv2.imencode(suffix, image, options)[1].tobytes() for image in images))


def suffix_of(data: bytes) -> str:
    return ".png" if data.startswith(_PNG_START) else ".jpg"


def check_size(width: int, height: int, what: object = "The image") -> None:
    if not (MIN_IMAGE_SIDE_PX <= width <= MAX_IMAGE_SIDE_PX and MIN_IMAGE_SIDE_PX <= height <= MAX_IMAGE_SIDE_PX):
        raise InputError(
            f"{what} is {width}x{height}, and a side must be {MIN_IMAGE_SIDE_PX} to {MAX_IMAGE_SIDE_PX} pixels. "
            "Check the camera's format."
        )


def decode_compressed(data: Any, what: object = "A compressed image") -> np.ndarray:
    """An image file in any buffer. Its EXIF orientation is ignored, as a calibration describes the sensor's pixels."""
    return _decode(bytes(data), what, cv2.IMREAD_COLOR)[0]


def compressed_size(data: bytes, what: object = "A compressed image") -> tuple[int, int]:
    """The width and height of an image that `decode_compressed` would accept, at a fraction of its cost."""
    return _decode(
        data, what, cv2.IMREAD_REDUCED_GRAYSCALE_8 if data.startswith(_JPEG_START) else cv2.IMREAD_GRAYSCALE
    )[1]


def read_image(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"{path} is missing. Restore it, or take it out of the list of frames.")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_IMAGE_BYTES // 10**6} MB for an image. Check the path.")
    return decode_compressed(path.read_bytes(), path)


def _decode(data: bytes, what: object, flags: int) -> tuple[np.ndarray, tuple[int, int]]:
    if size := _declared_size(data):
        check_size(*size, what)
        with suppress(cv2.error):
            buffer, flags = np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION
            if not _is_cut_jpeg(data) and (image := cv2.imdecode(buffer, flags)) is not None:
                return image, size
    raise InputError(f"{what} is cut short, damaged, or neither JPEG nor PNG. Check where it came from.")


def _declared_size(data: bytes) -> tuple[int, int] | None:
    """From the header alone, as 100 kB can unpack to gigabytes. `PIL.Image.open` would not tell a huge image's size."""
    for name in _FORMATS:
        header = getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
        with suppress(SyntaxError, OSError, ValueError, OverflowError, struct.error):
            return header(io.BytesIO(data)).size
    return None


def _is_cut_jpeg(data: bytes) -> bool:
    """libjpeg fills what a short frame lacks with grey. Cameras pad after the end marker, so it need not come last."""
    return data.startswith(_JPEG_START) and data.rfind(_JPEG_END) < data.rfind(b"\xff\xda")


def check_fits(what: object, image: np.ndarray, camera: CameraModel) -> None:
    check_size_fits(what, (image.shape[1], image.shape[0]), camera)


def check_size_fits(what: object, size: tuple[int, int], camera: CameraModel) -> None:
    if size != (camera.width, camera.height):
        raise InputError(
            f"{what} is {size[0]}x{size[1]}, but the calibration is for {camera.width}x{camera.height}. "
            "Use the calibration of this camera at this size."
        )


def deinterlaced(image: np.ndarray) -> np.ndarray:
    """Keeps the field of the even rows, which shows one instant, and interpolates the others. No pixel moves."""
    result, field = image.copy(), image[::2]
    result[1 : 2 * len(field) - 1 : 2] = cv2.addWeighted(field[:-1], 0.5, field[1:], 0.5, 0)
    result[-1] = field[-1]
    return result
