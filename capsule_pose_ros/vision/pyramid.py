"""Separates the wall's texture from the light that moves with the camera."""

from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.runtime.kernel import kernel, kernel_part, read_only
from capsule_pose_ros.vision.filters import blurred, doubled, halved
from capsule_pose_ros.vision.view import Rectifier

LEVELS = 3
MASKED = -128
# In grey levels. It keeps the logarithm from blowing up the noise of dark pixels.
LOG_OFFSET = 16


class PyramidSettings(NamedTuple):
    """Which pixels show the wall, and how their contrast is scaled."""

    # Darker pixels are a border or noise, and brighter ones have lost their texture.
    black_level: int = 10
    clipped_level: int = 250
    # A glint adds white to coloured tissue. It is paler than the frame's median by this much, or by so many spreads.
    glint_paleness: float = 0.05
    glint_spreads: float = 3.0
    # Contrast beyond the knee is compressed, so that a fold's shadow does not drown the faint texture beside it.
    knee_contrasts: float = 3.0
    # Without a floor, the noise of a blank frame would be stretched into texture.
    min_knee: float = 0.01
    # The coarser levels are smooth already; the finest is mostly sensor noise.
    denoising_px: float = 0.65


PYRAMID = PyramidSettings()
DENOISING_WEIGHT = float(cv2.getGaussianKernel(3, PYRAMID.denoising_px)[0, 0])


@kernel_part
def level_rows(pyramid_height: int, level: int) -> tuple[int, int]:
    """The first row and the number of rows of one level in what `build_pyramid` gives."""
    height = (pyramid_height << (LEVELS - 1)) // ((1 << LEVELS) - 1)
    return 2 * height - (2 * height >> level), height >> level


def pyramid_level(pyramid: np.ndarray, level: int) -> np.ndarray:
    """Pixel (x, y) of a level lies at (x, y) * 2**level in the view."""
    top, rows = level_rows(pyramid.shape[-2], level)
    return pyramid[..., top : top + rows, : pyramid.shape[-1] >> level]


def build_pyramid(image_bgr: np.ndarray, rectify: Rectifier | None = None) -> np.ndarray:
    """Band-passed log brightness as int8, with `LEVELS` halvings stacked from the top; see `pyramid_level`.

    It is of the view, which the image is already unless `rectify` is given. Glints, clipped pixels and black borders
    are `MASKED`, and leave no halo in their neighbours.
    """
    colours = read_only(image_bgr)
    for left in range(rectify.halvings if rectify else 0, 0, -2):
        colours = read_only(_shrunk(colours, 4 if left > 1 else 2))
    logs = _logs(_grey_of_wall(colours))
    return _band_pass(_resampled(logs, *rectify.taps) if rectify else logs)


@kernel
def _shrunk(image_bgr: np.ndarray, factor: int) -> np.ndarray:
    """The means of squares of 4 or 2 pixels on a side. In one of 2, each row and column is counted twice."""
    height, width, u16 = len(image_bgr) // factor, image_bgr.shape[1] // factor, np.uint16
    rows, length = image_bgr.reshape(len(image_bgr), -1), 3 * width * factor
    out, sums, means = np.empty(3 * height * width + 1, np.uint8), np.zeros(length + 9, u16), np.empty(length, np.uint8)
    stride, one, beyond = np.uint64(3 * factor), np.uint64(1), sums[3 * (factor - 2) :]
    for y in range(height):
        a, b, c, d = rows[factor * y], rows[factor * y + 1], rows[factor * (y + 1) - 2], rows[factor * (y + 1) - 1]
        for x in range(length):
            sums[x] = u16(a[x]) + u16(b[x]) + u16(c[x]) + u16(d[x])
        # To sum the square at every column vectorizes, and so is quicker than to sum only those that are needed.
        for x in range(length):
            means[x] = u16(sums[x] + sums[x + 3] + beyond[x] + beyond[x + 3] + 8) >> 4
        line = out[3 * width * y :]
        for x in range(width):
            # Four bytes move as one, and the next pixel overwrites the last of them.
            at = np.uint64(x) * stride
            pixel = means[at], means[at + one], means[at + one + one], means[at + one + one + one]
            line[3 * x], line[3 * x + 1], line[3 * x + 2], line[3 * x + 3] = pixel
    return out[:-1].reshape(height, width, 3)


@kernel
def _grey_of_wall(image_bgr: np.ndarray) -> np.ndarray:
    """0 where the image shows something else."""
    colours = image_bgr.reshape(-1)
    count = len(colours) // 3
    histogram = np.zeros(257, np.int32)
    for i in range(0, count, 29):
        blue, green, red = colours[3 * i], colours[3 * i + 1], colours[3 * i + 2]
        if max(blue, green, red) > 2 * PYRAMID.black_level:
            histogram[256 * np.int32(min(blue, green, red)) // max(blue, green, red)] += 1
    total, seen, low, median = histogram.sum(), 0, 0, 0
    for paleness in range(257):
        low = paleness if seen <= 0.16 * total else low
        median = paleness if seen <= 0.5 * total else median
        seen += histogram[paleness]
    limit = np.int32(median + max(256 * PYRAMID.glint_paleness, PYRAMID.glint_spreads * (median - low)))
    grey = np.empty(count, np.uint8)
    for i in range(count):
        blue, green, red = colours[3 * i], colours[3 * i + 1], colours[3 * i + 2]
        least, most = np.int32(min(blue, green, red)), np.int32(max(blue, green, red))
        is_wall = (most > PYRAMID.black_level) & (least < PYRAMID.clipped_level)
        is_wall &= np.int32(256 * least) <= np.int32(limit * most + 512)
        grey[i] = np.uint8(np.uint16(29 * blue + 150 * green + 77 * red + 128) >> 8) * is_wall
    return grey.reshape(image_bgr.shape[:2])


@kernel
def _logs(grey: np.ndarray) -> np.ndarray:
    """NaN where no wall shows. That spreads to whatever is resampled or filtered from it, as a margin."""
    logs, f32 = np.empty(grey.shape, np.float32), np.float32
    for y in range(len(grey)):
        for x in range(grey.shape[1]):
            logs[y, x] = _log(f32(grey[y, x]) + f32(LOG_OFFSET)) if grey[y, x] else f32(np.nan)
    return logs


@kernel
def _resampled(logs: np.ndarray, shows: np.ndarray, starts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Into the view, given its `Taps`."""
    (height, width), flat, f32 = starts.shape, logs.reshape(-1), np.float32
    one, below = np.uint64(1), np.uint64(logs.shape[1])
    out, corners = np.empty((height, width), np.float32), np.empty(4 * width, np.float32)
    for y in range(height):
        # Two loops, because the arithmetic vectorizes only without the scattered reads.
        for x in range(width):
            at = np.uint64(starts[y, x])
            a, b, c, d = flat[at], flat[at + one], flat[at + below], flat[at + below + one]
            corners[4 * x], corners[4 * x + 1], corners[4 * x + 2], corners[4 * x + 3] = a, b, c, d
        for x in range(width):
            a, b, c, d = corners[4 * x], corners[4 * x + 1], corners[4 * x + 2], corners[4 * x + 3]
            across, down = f32(shares[0, y, x]) * f32(1 / 256), f32(shares[1, y, x]) * f32(1 / 256)
            upper, lower = a + across * (b - a), c + across * (d - c)
            value = upper + down * (lower - upper)
            out[y, x] = value if shows[y, x] else f32(np.nan)
    return out


@kernel_part
def _log(value: np.float32) -> np.float32:
    """To five decimals, from the exponent and a series in the mantissa. Unlike the library's, this vectorizes."""
    f32, bits = np.float32, np.float32(value).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = ratio * (f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7))))
    return f32(np.int32((bits >> 23) - 127)) * f32(np.log(2)) + series


@kernel
def _band_pass(logs: np.ndarray) -> np.ndarray:
    """Each level less its light, which is the mean of the wall two levels up. Uses up the `logs`."""
    denoised = blurred(logs, DENOISING_WEIGHT)
    sums, weights = [logs], [_weigh(logs, denoised)]
    for _ in range(LEVELS + 1):
        sums.append(halved(sums[-1]))
        weights.append(halved(weights[-1]))
    sums[0], (height, width) = denoised, logs.shape
    pyramid = np.full((2 * height - (2 * height >> LEVELS), width), MASKED, np.int8)
    for level in range(LEVELS):
        light, weight = blurred(sums[level + 2], 0.25), blurred(weights[level + 2], 0.25)
        for y in range(len(light)):
            for x in range(light.shape[1]):
                light[y, x] /= weight[y, x] + np.float32(1e-12)
        top, _ = level_rows(len(pyramid), level)
        _subtract_light(sums[level], weights[level], doubled(doubled(light)), pyramid[top:])
    return pyramid


@kernel
def _weigh(logs: np.ndarray, denoised: np.ndarray) -> np.ndarray:
    """0 where `denoised` is NaN, and 1 elsewhere. Both images are multiplied by that in place."""
    weights = np.empty_like(logs)
    for y in range(logs.shape[0]):
        for x in range(logs.shape[1]):
            log, smooth = logs[y, x], denoised[y, x]
            shows, nothing = smooth > np.float32(0), np.float32(0)
            logs[y, x], denoised[y, x] = log if shows else nothing, smooth if shows else nothing
            weights[y, x] = shows
    return weights


@kernel
def _subtract_light(sums: np.ndarray, weights: np.ndarray, light: np.ndarray, out: np.ndarray) -> None:
    """Leaves the outermost pixels masked, so that sampling needs no bounds beyond a clamp."""
    height, width = sums.shape
    contrast, area = np.float32(0), np.float32(1)
    for y in range(0, height, 3):
        for x in range(width):
            contrast += abs(sums[y, x] - weights[y, x] * light[y, x])
            area += weights[y, x]
    knee = np.float32(max(float(PYRAMID.knee_contrasts * contrast / area), PYRAMID.min_knee))
    for y in range(1, height - 1):
        for x in range(width):
            weight = weights[y, x]
            excess = sums[y, x] - weight * light[y, x]
            value = np.float32(127) * excess / (abs(excess) + knee * weight + np.float32(1e-9))
            out[y, x] = np.int8(np.int32(value if weight > np.float32(0.5) else np.float32(MASKED)))
        out[y, 0] = out[y, width - 1] = MASKED
