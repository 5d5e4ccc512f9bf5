"""How one camera picture differs from another, block by block, once each block's own shift is taken out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.filters import blurred, halved, sampled_grey
from capsule_pose_ros.vision.view import pixel_grid

BLOCKS = 8
# Pixels are skipped to leave about this many on a side. Averaging them would remove the noise.
SIDE_PX = 256
# That is at most one and a half times as many, and the band has half of those.
LONGEST_BAND_PX = 3 * SIDE_PX // 4
# A block that keeps less of its power has moved too far for one Lucas-Kanade step.
KEPT_SHARE = 0.4
# Under so much noise, a block seems to keep its power by chance.
DROWNED_POWERS = 10.0
# In squared grey levels. A block with less is a border, clipped or blank: rounding alone gives half of it.
LEAST_POWER = 0.008
# Noise never leaves a cell of this side exactly as it was. A codec that skips the cell does.
CELL_PX = 4
CHECKERBOARD = np.array([[1, -1], [-1, 1]], np.float32)


@dataclass(frozen=True, eq=False)
class Change:
    """Each field has a value for each block, but `held`, which has one for each cell."""

    shift_px: np.ndarray  # infinite where the two pictures have little in common
    noise: np.ndarray  # half the power of the difference
    motion: np.ndarray  # the same of what the shift took out
    shed: np.ndarray  # the earlier picture's power that the later one lacks; noise that was added does not count
    kept: np.ndarray  # the power that both have
    lit: np.ndarray  # it shows something
    touched: np.ndarray  # some of its pixels differ
    held: np.ndarray  # no pixel differs


class Picture(NamedTuple):
    """`band` holds the wavelengths around 5 px, where JPEG leaves the sensor's noise and a warp does not blur it."""

    grey: np.ndarray
    band: np.ndarray
    sketch: np.ndarray  # every fourth row of the band, which is enough to pick the likest of a few pictures

    @staticmethod
    def from_bgr(image_bgr: np.ndarray, mask: np.ndarray | None = None) -> Picture:
        """The band is left blank where `mask`, of any size, is 0."""
        height, width = [max(side // max(round(side / SIDE_PX), 1), 8 * BLOCKS) for side in image_bgr.shape[:2]]
        grey = sampled_grey(image_bgr, width, height)
        band = _band(grey)
        if mask is not None:
            band *= cv2.resize(mask, band.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return Picture(grey, band, band[::4].copy())

    def distance(self, other: Picture) -> float:
        return cv2.norm(self.sketch, other.sketch, cv2.NORM_L1)

    def change_to(self, later: Picture) -> Change:
        return Change(*_change(self.grey, self.band, later.grey, later.band))

    def warped_onto(self, other: Picture) -> Picture:
        """By dense optical flow, which takes a few milliseconds. Only the band is warped."""
        dense = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        places = pixel_grid(*self.grey.shape[::-1]).astype(np.float32)
        places += dense.calc(other.grey, self.grey, None)  # type: ignore[call-overload]
        grey = self.grey.astype(np.float32)
        warped = cv2.remap(grey, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)  # type: ignore[call-overload]
        return self._replace(band=_band(warped))

    def grain(self) -> float:
        """The power at the finest wavelength, clipped so that glints and edges count for little."""
        return float(np.square(cv2.filter2D(self.grey, cv2.CV_32F, CHECKERBOARD)[::2, ::2].clip(-6, 6)).mean())


@kernel
def _band(grey: np.ndarray) -> np.ndarray:
    half = halved(grey)
    band = blurred(half, 0.25)
    for y in range(len(band)):
        for x in range(band.shape[1]):
            band[y, x] = half[y, x] - band[y, x]
    return band


@kernel
def _change(
    earlier_grey: np.ndarray, earlier: np.ndarray, later_grey: np.ndarray, later: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The fields of a `Change`, given the greys and the bands of two pictures."""
    rows, held = _compare(earlier, later), _held_cells(earlier_grey, later_grey)
    shed, power = rows[3], rows[4]
    return rows[0], rows[1], rows[2], shed, power - shed, power > LEAST_POWER, blocks_with(~held), held


@kernel
def _compare(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """One Lucas-Kanade step for each block. The rows are a `Change`'s first four, and the earlier power."""
    height, width = (earlier.shape[0] - 2) // BLOCKS, (earlier.shape[1] - 2) // BLOCKS
    # With a fixed length of row, the compiler sees that the rows of sums do not overlap.
    out, sums, s = np.empty((5, BLOCKS, BLOCKS)), np.empty((8, LONGEST_BAND_PX), np.float32), np.empty(8)
    for row in range(BLOCKS):
        sums[:] = 0
        # Summing down whole rows first lets the loop vectorize.
        for y in range(1 + row * height, 1 + (row + 1) * height):
            for x in range(BLOCKS * width):
                a, b = earlier[y, x + 1], later[y, x + 1]
                across = earlier[y, x + 2] - earlier[y, x] + later[y, x + 2] - later[y, x]
                down = earlier[y + 1, x + 1] - earlier[y - 1, x + 1] + later[y + 1, x + 1] - later[y - 1, x + 1]
                products = across * across, across * down, down * down, across * (a - b), down * (a - b)
                for k, product in enumerate((*products, (a - b) * (a - b), a * a, b * b)):
                    sums[k, x] += product
        for column in range(BLOCKS):
            s[:] = 0
            for x in range(np.uint64(column * width), np.uint64((column + 1) * width)):
                for k in range(8):
                    s[k] += sums[k, x] / (height * width)
            determinant = s[0] * s[2] - s[1] ** 2 + 1e-12
            u, v = (s[2] * s[3] - s[1] * s[4]) / determinant, (s[0] * s[4] - s[1] * s[3]) / determinant
            noise = (s[5] - u * s[3] - v * s[4]) / 2
            shed = noise + (s[6] - s[7]) / 2
            # The slopes are four times too steep, and a pixel of the band is two of the picture.
            is_alike = min(noise, shed) < (1 - KEPT_SHARE) * s[6] and KEPT_SHARE * s[6] < s[7] < DROWNED_POWERS * s[6]
            shift_px = 8 * np.hypot(u, v) if is_alike else np.inf
            for k, value in enumerate((shift_px, noise, s[5] / 2 - noise, shed, s[6])):
                out[k, row, column] = value
    return out.reshape(5, -1)


@kernel
def _held_cells(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    rows, columns = earlier.shape[0] // CELL_PX, earlier.shape[1] // CELL_PX
    held, differs = np.empty((rows, columns), np.bool_), np.empty(columns * CELL_PX, np.uint8)
    cells = differs.view(np.uint32)
    for row in range(rows):
        differs[:] = 0
        for y in range(row * CELL_PX, (row + 1) * CELL_PX):
            for x in range(len(differs)):
                differs[x] |= earlier[y, x] ^ later[y, x]
        for column in range(columns):
            held[row, column] = cells[column] == 0
    return held


@kernel
def blocks_with(cells: np.ndarray) -> np.ndarray:
    """Which blocks have any of these cells."""
    rows, columns = cells.shape
    blocks, starts = np.zeros((BLOCKS, BLOCKS), np.bool_), np.arange(BLOCKS + 1) * columns // BLOCKS
    for row in range(rows):
        for block in range(BLOCKS):
            for column in range(starts[block], starts[block + 1]):
                if cells[row, column]:
                    blocks[row * BLOCKS // rows, block] = True
                    break
    return blocks.reshape(-1)
