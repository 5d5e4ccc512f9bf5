"""Separates the wall's texture from the light that moves with the camera."""

from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.view import Rectifier

LEVELS = 3
MASKED = -128
# The offset keeps the logarithm from blowing up the noise of dark pixels.
# Level 0 stands for a pixel that shows no wall. Its NaN spreads to whatever is resampled from it, as a margin.
LOG_BRIGHTNESS = np.log(np.r_[np.nan, 1:256] + 16).astype(np.float32)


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


@kernel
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
    colours = np.ascontiguousarray(rectify.shrunk(image_bgr) if rectify else image_bgr).view()
    # One compiled kernel then serves every caller's image.
    colours.flags.writeable = False
    logs = cv2.LUT(_grey_of_wall(colours), LOG_BRIGHTNESS)
    logs = rectify.remapped(logs, np.nan) if rectify else logs
    denoised = cv2.GaussianBlur(logs, (3, 3), PYRAMID.denoising_px)
    sums, weights = [logs], [_weigh(logs, denoised)]
    for _ in range(LEVELS + 1):
        sums.append(cv2.pyrDown(sums[-1]))
        weights.append(cv2.pyrDown(weights[-1]))
    sums[0], (height, width) = denoised, logs.shape
    pyramid = np.full((2 * height - (2 * height >> LEVELS), width), MASKED, np.int8)
    for level in range(LEVELS):
        total, weight = (cv2.GaussianBlur(pyramid[level + 2], (3, 3), 0) for pyramid in (sums, weights))
        light = cv2.pyrUp(cv2.pyrUp(total / (weight + 1e-12)))
        top, _ = level_rows(len(pyramid), level)
        _subtract_light(sums[level], weights[level], light, pyramid[top:])
    return pyramid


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
