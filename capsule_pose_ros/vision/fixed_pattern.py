"""Finds what stays put in the image while the view moves on, and takes it out.

That is an overlay, a border or a blot on the dome, which is blacked out, and the sensor's column offsets, which are
subtracted. Those stripes drown the faint texture of a dark wall.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from capsule_pose_ros.runtime.kernel import kernel, read_only
from capsule_pose_ros.vision.filters import sampled_grey

# A column's offset depends on the grey level, so it is learned for each of this many bands of levels.
BANDS = 8
BAND_OF_LEVEL = np.interp(np.log(np.arange(256) + 8), np.log([24, 263]), [0, BANDS - 1]).round().astype(np.uint8)
# A larger step between neighbouring pixels is the wall's.
LARGEST_STEP = 8


@dataclass(frozen=True)
class PatternSettings:
    """Levels are grey levels."""

    # A view is new once this share of a thumbnail's clear details has changed its sign.
    thumbnail_px: int = 48
    clear_level: float = 2.0
    new_share: float = 0.25
    # The means are of about so many views. From then on, only one frame in so many is looked at.
    memory_views: int = 32
    settled_frames: int = 8
    # The pattern is worked out from this many views, and again after each such number.
    least_views: int = 4
    # Overlays are sought at this size.
    cells_px: int = 128
    # In so many views, an opaque one varies by under this share of what the picture does, and by under this level.
    opaque_views: int = 8
    opaque_share: float = 0.06
    opaque_level: float = 2.0
    # Fewer cells than this, in a square of 25, are chance.
    least_cells: int = 6
    # Black needs no mask.
    black_level: float = 10.0
    # Through a clear one, in so many views, a detail of this level keeps this share of its size in the mean.
    clear_views: int = 24
    detail_level: float = 4.0
    kept_share: float = 0.9
    # In a wider picture, the columns average out as it is shrunk.
    widest_striped_px: int = 520
    # Slower changes across the columns cannot be told from the light.
    stripes_px: float = 10.0
    # Stripes are real if both halves of the picture show them: by this correlation, and at this level.
    stripe_correlation: float = 0.5
    stripe_level: float = 0.35


PATTERN = PatternSettings()


class FixedPattern:
    """Is shown the frames of one camera, in order. `changing` is 0 on and beside whatever is fixed, black or not."""

    def __init__(self) -> None:
        self._frames = self._views = 0
        self._last_detail: np.ndarray | None = None
        # For each cell, the running means of its level and its detail, and of their absolute deviation and value.
        self._means = np.zeros((4, PATTERN.cells_px, PATTERN.cells_px), np.float32)
        # For each half of the picture, band and column: the sum of the steps from the last column, and their count.
        self._steps = np.zeros((2, 2, BANDS, PATTERN.widest_striped_px), np.float32)
        self._mask: np.ndarray | None = None
        self.changing: np.ndarray | None = None
        self._offsets: np.ndarray | None = None

    @staticmethod
    def of(images_bgr: Iterable[np.ndarray]) -> "FixedPattern":
        """From a few dozen frames that are spread over a recording."""
        pattern = FixedPattern()
        for image_bgr in images_bgr:
            pattern.learn(image_bgr)
        return pattern

    def removed(self, image_bgr: np.ndarray) -> np.ndarray:
        return self.masked(self.unstriped(image_bgr))

    def unstriped(self, image_bgr: np.ndarray) -> np.ndarray:
        return image_bgr if self._offsets is None else subtract_stripes(read_only(image_bgr), self._offsets)

    def masked(self, image_bgr: np.ndarray) -> np.ndarray:
        return image_bgr if self._mask is None else cv2.copyTo(image_bgr, self._mask)

    def learn(self, image_bgr: np.ndarray) -> None:
        self._frames += 1
        if self._views >= PATTERN.memory_views and self._frames % PATTERN.settled_frames:
            return
        step = max(min(image_bgr.shape[:2]) // (2 * PATTERN.cells_px), 1)
        size = image_bgr.shape[1] // step, image_bgr.shape[0] // step
        grey = sampled_grey(image_bgr, *size)
        cells = cv2.resize(grey, (PATTERN.cells_px,) * 2).astype(np.float32)
        if not self._is_new(cells):
            return
        self._views += 1
        rate, detail = 1 / min(self._views, PATTERN.memory_views), cells - cv2.blur(cells, (7, 7))
        apart = cv2.absdiff(cells, self._means[0]) * (self._views > 1)
        for mean, values in zip(self._means, (cells, detail, apart, np.abs(detail)), strict=True):
            cv2.accumulateWeighted(values, mean, rate)
        is_striped = step == 1 and size[0] <= PATTERN.widest_striped_px
        if is_striped:
            self._steps *= 1 - 0.5 / PATTERN.memory_views
            for half, steps in zip(np.array_split(grey, 2), self._steps, strict=True):
                add_steps(half, steps)
        if self._views % PATTERN.least_views == 0:
            self._offsets = self._stripes(size[0]) if is_striped else None
            if self._views >= PATTERN.opaque_views:
                self._find_overlay(image_bgr.shape[1::-1])

    def _is_new(self, cells: np.ndarray) -> bool:
        """A change of the light, or noise, leaves the signs of the details as they were."""
        small = cv2.resize(cv2.blur(cells, (3, 3)), (PATTERN.thumbnail_px,) * 2)
        detail = small - cv2.blur(small, (5, 5))
        if (last := self._last_detail) is not None:
            is_clear = np.maximum(np.abs(detail), np.abs(last)) > PATTERN.clear_level
            if np.count_nonzero(is_clear & (detail * last < 0)) <= PATTERN.new_share * np.count_nonzero(is_clear):
                return False
        self._last_detail = detail
        return True

    def _find_overlay(self, size: tuple[int, ...]) -> None:
        level, detail, varies, detail_size = self._means
        # A dark wall varies less than a bright one.
        shares = varies / (level + PATTERN.black_level)
        fixed = (shares < PATTERN.opaque_share * np.percentile(shares[::4, ::4], 80)) & (varies < PATTERN.opaque_level)
        is_black = (level < PATTERN.black_level) & (varies < PATTERN.opaque_level)
        if self._views >= PATTERN.clear_views:
            fixed |= np.abs(detail) > np.maximum(PATTERN.kept_share * detail_size, PATTERN.detail_level)
        fixed &= cv2.boxFilter(fixed.view(np.uint8), -1, (5, 5), normalize=False) >= PATTERN.least_cells
        # The edge of a black border is left to the pyramid's own mask.
        covered = fixed & ~_grown(is_black, 9)
        shown = (~_grown(covered, 3)).view(np.uint8)
        self._mask = cv2.resize(shown, size, interpolation=cv2.INTER_NEAREST) if covered.any() else None
        self.changing = (~_grown(fixed | is_black, 7)).view(np.uint8) if (fixed | is_black).any() else None

    def _stripes(self, width: int) -> np.ndarray | None:
        """Each column's offset (bands, width), or None if the sensor has none."""
        sums, counts = self._steps[..., :width].transpose(1, 0, 2, 3)
        # Each band borrows from its neighbours, and the prior of no offset counts as a few pixels.
        sharing = np.eye(BANDS, dtype=np.float32) + 0.5 * (np.eye(BANDS, k=1) + np.eye(BANDS, k=-1))
        steps = _fine(sharing @ sums / (sharing @ counts + 30))
        halves = _fine(np.cumsum(steps, axis=-1))
        shared, power = (halves[0] * halves[1]).mean(axis=1), np.square(halves).mean(axis=(0, 2))
        is_real = (shared > PATTERN.stripe_correlation * power) & (shared > PATTERN.stripe_level**2)
        gains = is_real * 2 * shared / (shared.clip(0) + power + 1e-9)
        return (gains[:, None] * halves.mean(axis=0)).round().astype(np.int16) if is_real.sum() > 1 else None


def _grown(cells: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(cells.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def _fine(rows: np.ndarray) -> np.ndarray:
    return rows - cv2.GaussianBlur(rows.reshape(-1, rows.shape[-1]), (0, 1), PATTERN.stripes_px).reshape(rows.shape)


@kernel
def add_steps(grey: np.ndarray, steps: np.ndarray) -> None:
    for y in range(grey.shape[0]):
        for x in range(1, grey.shape[1]):
            left, right = np.int32(grey[y, x - 1]), np.int32(grey[y, x])
            # The band is that of the row above, so that a pixel's own noise does not choose it.
            band = BAND_OF_LEVEL[(np.int32(grey[y - 1, x - 1]) + grey[y - 1, x]) >> 1]
            if abs(right - left) <= 2 * LARGEST_STEP:
                steps[0, band, x] += min(max(right - left, -LARGEST_STEP), LARGEST_STEP)
                steps[1, band, x] += 1


@kernel
def subtract_stripes(image_bgr: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    (height, width), i16 = image_bgr.shape[:2], np.int16
    out, rows = np.empty((height, 3 * width), np.uint8), image_bgr.reshape(height, -1)
    levels, spread = np.empty(width, np.uint8), np.empty(3 * width, np.int16)
    for y in range(height):
        # Three loops, because the arithmetic vectorizes only without the look-ups.
        for x in range(width):
            levels[x] = np.uint16(rows[y, 3 * x] + 5 * rows[y, 3 * x + 1] + 2 * rows[y, 3 * x + 2]) >> 3
        for x in range(width):
            spread[3 * x] = spread[3 * x + 1] = spread[3 * x + 2] = offsets[BAND_OF_LEVEL[levels[x]], x]
        for x in range(3 * width):
            out[y, x] = min(max(i16(i16(rows[y, x]) - spread[x]), i16(0)), i16(255))
    return out.reshape(height, width, 3)
