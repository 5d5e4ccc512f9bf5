"""Filters that every frame goes through. They agree with OpenCV's, which are slower on such small images."""

import cv2
import numpy as np

from capsule_pose_ros.runtime.kernel import kernel, kernel_part, read_only

f32 = np.float32


def sampled_grey(image_bgr: np.ndarray, width: int, height: int) -> np.ndarray:
    """At that size. It skips pixels, and so keeps their noise."""
    if image_bgr.shape[:2] == (height, width):
        return cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY)
    return _sampled_grey(read_only(image_bgr), width, height)


@kernel
def _sampled_grey(image_bgr: np.ndarray, width: int, height: int) -> np.ndarray:
    out, line, starts = np.empty((height, width), np.uint8), np.empty(4 * width, np.uint8), np.empty(width, np.uint32)
    rows, one = image_bgr.reshape(len(image_bgr), -1), np.uint64(1)
    for x in range(width):
        starts[x] = 3 * (x * image_bgr.shape[1] // width)
    for y in range(height):
        row = rows[y * len(rows) // height]
        for x in range(width):
            at = np.uint64(starts[x])
            line[4 * x], line[4 * x + 1], line[4 * x + 2] = row[at], row[at + one], row[at + one + one]
        for x in range(width):
            blue, green, red = np.int32(line[4 * x]), np.int32(line[4 * x + 1]), np.int32(line[4 * x + 2])
            out[y, x] = np.int32(3735 * blue + 19235 * green + 9798 * red + (1 << 14)) >> 15
    return out


@kernel
def blurred(image: np.ndarray, side_weight: float) -> np.ndarray:
    """By 3x3 weights. Along each axis, both neighbours have `side_weight`."""
    (height, width), side, middle = image.shape, f32(side_weight), f32(1 - 2 * side_weight)
    out, line = np.empty((height, width), f32), np.empty(width + 2, f32)
    for y in range(height):
        above, below = _mirrored(y - 1, height), _mirrored(y + 1, height)
        for x in range(width):
            line[x + 1] = side * (image[above, x] + image[below, x]) + middle * image[y, x]
        line[0], line[width + 1] = line[2], line[width - 1]
        for x in range(width):
            out[y, x] = side * (line[x] + line[x + 2]) + middle * line[x + 1]
    return out


@kernel
def halved(image: np.ndarray) -> np.ndarray:
    """The next level of a Gaussian pyramid, as float32."""
    height, width = image.shape
    out, line = np.empty(((height + 1) // 2, (width + 1) // 2), f32), np.empty(width + 4, f32)
    for y in range(len(out)):
        a, b = _mirrored(2 * y - 2, height), _mirrored(2 * y - 1, height)
        d, e = _mirrored(2 * y + 1, height), _mirrored(2 * y + 2, height)
        for x in range(width):
            line[x + 2] = _binomial(image[a, x], image[b, x], image[2 * y, x], image[d, x], image[e, x])
        line[0], line[1], line[width + 2], line[width + 3] = line[4], line[3], line[width], line[width - 1]
        for x in range(out.shape[1]):
            out[y, x] = _binomial(line[2 * x], line[2 * x + 1], line[2 * x + 2], line[2 * x + 3], line[2 * x + 4])
    return out


@kernel
def doubled(image: np.ndarray) -> np.ndarray:
    """Back up one level of a Gaussian pyramid."""
    height, width = image.shape
    out, line = np.empty((2 * height, 2 * width), f32), np.empty(width + 2, f32)
    for y in range(2 * height):
        above, row, below = _mirrored(y // 2 - 1, height), np.uint64(y // 2), np.uint64(min(y // 2 + 1, height - 1))
        a, b, c = (f32(0), f32(4 / 64), f32(4 / 64)) if y % 2 else (f32(1 / 64), f32(6 / 64), f32(1 / 64))
        for x in range(width):
            line[x + 1] = a * image[above, x] + b * image[row, x] + c * image[below, x]
        line[0], line[width + 1] = line[2], line[width]
        for x in range(width):
            out[y, 2 * x] = line[x] + f32(6) * line[x + 1] + line[x + 2]
            out[y, 2 * x + 1] = f32(4) * (line[x + 1] + line[x + 2])
    return out


@kernel_part
def _binomial(a: float, b: float, c: float, d: float, e: float) -> np.float32:
    return (f32(a) + f32(e) + f32(4) * (f32(b) + f32(d)) + f32(6) * f32(c)) * f32(1 / 16)


@kernel_part
def _mirrored(index: int, count: int) -> np.uint64:
    """An index beyond either end is reflected at the outermost pixel."""
    return np.uint64(max(count - 1 - abs(count - 1 - abs(index)), 0))
