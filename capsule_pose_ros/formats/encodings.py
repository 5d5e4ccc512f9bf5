"""Pixels in the encodings of ROS's Image message, as 8-bit BGR."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.image import check_size, decode_compressed

# Channels, and the conversion to BGR. OpenCV names a Bayer pattern by its second row and column, ROS by its first.
_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
}
_PACKED_YUV = {
    "yuv422": cv2.COLOR_YUV2BGR_UYVY,
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "yuv422_yuy2": cv2.COLOR_YUV2BGR_YUY2,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
}
_PLANAR_YUV = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}
# cv_bridge's names for arrays that were published without an encoding; OpenCV's own order is BGR.
_UNNAMED = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "16uc1": "mono16", "16uc3": "bgr16", "16uc4": "bgra16"}


@dataclass(frozen=True)
class Encoding:
    """How pixels lie in memory. Depths between 8 and 16 bits fill the low bits of two bytes."""

    channels: int
    bits: int
    conversion: int | None
    rows_per_line: float = 1.0

    @staticmethod
    @lru_cache
    def named(name: str) -> "Encoding":
        key = _UNNAMED.get(name.lower(), name.lower())
        if key in _PACKED_YUV:
            return Encoding(2, 8, _PACKED_YUV[key])
        if key in _PLANAR_YUV:
            return Encoding(1, 8, _PLANAR_YUV[key], rows_per_line=1.5)
        parts = re.fullmatch(r"(\D+)(8|10|12|16)", key)
        if not parts or parts[1] not in _LAYOUTS:
            known = ", ".join([*(f"{layout}8" for layout in _LAYOUTS), *_PACKED_YUV, *_PLANAR_YUV])
            raise InputError(f"The image encoding `{name}` is not supported. Use {known}, or their 16-bit forms.")
        channels, conversion = _LAYOUTS[parts[1]]
        return Encoding(channels, int(parts[2]), conversion)

    def row_bytes(self, width: int) -> int:
        return width * self.channels * (1 if self.bits == 8 else 2)

    def rows(self, height: int) -> int:
        return int(height * self.rows_per_line)


def decode_image(
    data: Any,
    width: int,
    height: int,
    step: int,
    encoding: str,
    big_endian: bool = False,
    black_level: float = 0.0,
    gains_rgb: tuple[float, ...] = (1.0, 1.0, 1.0),
) -> np.ndarray:
    """`data` is any buffer of rows that are `step` bytes apart. Unpadded `bgr8` comes back as a view of it.

    `black_level` is in the sensor's own counts. It and the gains are applied before the depth is cut to 8 bits.
    """
    check_size(width, height)
    layout = Encoding.named(encoding)
    # YUV shares colour between neighbours. OpenCV 4.6 writes past its buffer where a pixel has none.
    if (layout.channels == 2 and width % 2) or (layout.rows_per_line > 1 and (width % 2 or height % 2)):
        raise InputError(f"A {encoding} image cannot have the odd size {width}x{height}. Check the camera's format.")
    buffer, rows, row_bytes = np.frombuffer(data, np.uint8), layout.rows(height), layout.row_bytes(width)
    if step < row_bytes or len(buffer) != rows * step:
        raise InputError(
            f"A {width}x{height} {encoding} image has {len(buffer)} bytes in rows of {step}, but needs {rows} rows of "
            f"at least {row_bytes}. Check the camera's format and cable."
        )
    pixels = buffer.reshape(rows, step)[:, :row_bytes]
    if layout.bits > 8:
        pixels = np.ascontiguousarray(pixels).view(">u2" if big_endian else "<u2").astype(np.uint16, copy=False)
    pixels = pixels.reshape(rows, width, layout.channels)
    image = np.ascontiguousarray(pixels) if layout.conversion is None else cv2.cvtColor(pixels, layout.conversion)
    scale = 255 / (2**layout.bits - 1 - black_level)
    if black_level or set(gains_rgb) != {1}:
        gains_bgr = np.array(gains_rgb[::-1])
        image = cv2.transform(image, np.column_stack([np.diag(gains_bgr), -black_level * gains_bgr]))
    return image if scale == 1 else cv2.convertScaleAbs(image, alpha=scale)


def decode_mosaic(data: Any, encoding: str) -> np.ndarray:
    """A JPEG or PNG that was made from a Bayer image. Some publishers demosaic it first, and it then has colours."""
    image_bgr = decode_compressed(data)
    mosaic = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if mosaic is None or mosaic.ndim == 3:
        return image_bgr
    if mosaic.itemsize == 1:
        encoding = re.sub(r"\d+$", "8", encoding)
    return decode_image(mosaic, mosaic.shape[1], mosaic.shape[0], mosaic.strides[0], encoding)
