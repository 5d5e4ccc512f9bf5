"""Local features for recognizing a place: blobs of the band-pass pyramid, described by a small network.

The network turns each blob to a direction of its own before it describes it, so the camera's roll does not matter.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import SPOKES
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.runtime.network import open_network
from capsule_pose_ros.vision.pyramid import LEVELS, MASKED, pyramid_level

NETWORK_PATH = Path(__file__).with_name("features.onnx")
# The network sees rings around a blob. These are their radii, in pixels of the image in which it was found.
RINGS_PX = np.array([1.0, 2.2, 3.5, 5.0, 6.7, 8.6, 10.7, 13.0], np.float32)
SPOKE_STEPS = np.stack([f(2 * np.pi * np.arange(SPOKES) / SPOKES) for f in (np.cos, np.sin)])
OFFSETS = (SPOKE_STEPS[:, None] * RINGS_PX[:, None]).reshape(2, -1).astype(np.float32)
# The value of each byte of a pyramid. What is masked counts as plain wall.
PYRAMID_VALUES = np.where(np.arange(256) == -MASKED, 0, np.arange(256).astype(np.int8)).astype(np.float32)
IMAGE_AXES = np.eye(2)
CORNERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
INVERSE_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class BlobSettings(NamedTuple):
    """In pixels of the image in which blobs are sought."""

    # Blobs are peaks of the Hessian's determinant at this blur, which an edge does not have.
    blur_px: float = 1.6
    # These inner rings are dense enough to sample the image unblurred.
    sharp_rings: int = 4
    # Nearer to the border, too much of a blob's rings is missing.
    border_px: int = 4
    # Specks, bubbles and glints are bright, and vessels dark. So a bright blob counts as this share of its strength.
    bright_weight: float = 0.05
    # Each cell of a grid gives one blob at most, which spreads them. The faintest cells give none.
    cells_per_blob: float = 4.0
    # A fainter peak is rounding noise.
    min_response: float = 0.02


BLOBS = BlobSettings()


class Look(NamedTuple):
    """Up to `count` of the strongest blobs are sought in the view, shrunk by `scale`.

    A wall that is seen at a grazing angle is squeezed into streaks. To undo that, the view is made `stretch` times as
    wide across them as along them.
    """

    scale: float
    count: int  # type: ignore[assignment]
    stretch: float = 1.0


class Blobs(NamedTuple):
    """Unit `rays` (n, 3) in the camera's frame, and the `rings` (n, rings, spokes) around them.

    `axes` (n, 2, 3) are square to the ray. They lead along the first spoke and across it, to the outer ring.
    """

    rays: np.ndarray
    axes: np.ndarray
    rings: np.ndarray


class Features(NamedTuple):
    """Blobs with their `directions` (n, 2) along the `axes`, and their int8 `descriptors`.

    `word_scores` (n, words) say how near each descriptor is to each word of the network's vocabulary.
    """

    rays: np.ndarray
    axes: np.ndarray
    descriptors: np.ndarray
    directions: np.ndarray
    word_scores: np.ndarray


@cache
def shipped_network() -> bytes:
    return NETWORK_PATH.read_bytes()


def describe(network_onnx: bytes, blobs: Blobs) -> Features:
    return Features(blobs.rays, blobs.axes, *open_network(network_onnx, 1).run(None, {"image": blobs.rings}))


def find_blobs(view: CameraModel, pyramid: np.ndarray, looks: Sequence[Look]) -> Blobs:
    found, streaks = [], _streak_axes(pyramid) if any(look.stretch != 1 for look in looks) else IMAGE_AXES
    for scale, count, stretch in looks:
        level = min(max(int(scale / stretch**0.5).bit_length() - 1, 0), LEVELS - 1)
        image, shape = _values(pyramid, level), streaks.T * (stretch**-0.5, stretch**0.5) @ streaks
        centre_px = np.array([view.cx / scale, view.cy / scale])
        if scale != 2**level or stretch != 1:
            corners_px = cv2.invert(scale * shape)[1] * (view.width, view.height) @ CORNERS
            corner_px, size = shape @ corners_px.min(axis=1), np.ptp(corners_px, axis=1).astype(int).tolist()
            image = cv2.warpAffine(image, np.c_[shape, corner_px] * scale / 2**level, size, flags=INVERSE_WARP)
            centre_px -= corner_px
        blurred = cv2.GaussianBlur(image, (9, 9), BLOBS.blur_px)
        cell_px = int((view.width * view.height / (BLOBS.cells_per_blob * count)) ** 0.5 / scale)
        peaks = _peaks(blurred, max(cell_px, 3))
        strongest = peaks[np.argsort(-peaks[:, 2])[:count]]
        found.append(_sample_rings(image, blurred, strongest, shape, centre_px, view.fx / scale))
    return Blobs(*(found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))))


def _values(pyramid: np.ndarray, level: int) -> np.ndarray:
    return cv2.LUT(pyramid_level(pyramid, level).view(np.uint8), PYRAMID_VALUES)


def _streak_axes(pyramid: np.ndarray) -> np.ndarray:
    """Rows: the direction in which the frame changes most, and that along its streaks."""
    image = _values(pyramid, LEVELS - 1)
    slopes = np.stack([cv2.Sobel(image, -1, dx, 1 - dx).ravel() for dx in (1, 0)]).astype(float)
    return cv2.eigen(slopes @ slopes.T)[2]


@kernel
def _peaks(image: np.ndarray, cell_px: int) -> np.ndarray:
    """The pixel and the strength (n, 3) of the strongest peak in each cell."""
    (height, width), rim = image.shape, BLOBS.border_px
    response = np.zeros((height, width), np.float32)
    for y in range(1, height - 1):
        above, row, below, out = image[y - 1], image[y], image[y + 1], response[y, 1:]
        for x in range(width - 2):
            twice = row[x + 1] + row[x + 1]
            skew = np.float32(0.25) * (above[x] - above[x + 2] - below[x] + below[x + 2])
            across, down = row[x] + row[x + 2] - twice, above[x + 1] + below[x + 1] - twice
            out[x] = (across * down - skew * skew) * (np.float32(1) if across > 0 else np.float32(BLOBS.bright_weight))
    pixels, count = np.empty(((height // cell_px + 1) * (width // cell_px + 1), 3)), 0
    peaks = np.zeros((height, width), np.float32)
    for y in range(rim, height - rim):
        above, row, below, out = response[y - 1], response[y], response[y + 1], peaks[y, 1:]
        for x in range(width - 2):
            own = row[x + 1]
            is_peak = (own > row[x]) & (own >= row[x + 2]) & (own > above[x + 1]) & (own >= below[x + 1])
            is_peak &= (own > above[x]) & (own > above[x + 2]) & (own >= below[x]) & (own >= below[x + 2])
            out[x] = own if is_peak else np.float32(0)
    for top in range(rim, height - rim, cell_px):
        for left in range(rim, width - rim, cell_px):
            best, u, v = np.float32(BLOBS.min_response), 0, 0
            for y in range(top, min(top + cell_px, height - rim)):
                for x in range(left, min(left + cell_px, width - rim)):
                    if peaks[np.uint32(y), np.uint32(x)] > best:
                        best, u, v = peaks[y, x], x, y
            if u:
                west, east, north, south = (
                    response[v, u - 1],
                    response[v, u + 1],
                    response[v - 1, u],
                    response[v + 1, u],
                )
                pixels[count, 0] = u + (east - west) / (4 * best - 2 * (east + west))
                pixels[count, 1] = v + (south - north) / (4 * best - 2 * (south + north))
                pixels[count, 2], count = best, count + 1
    return pixels[:count]


@kernel
def _sample_rings(
    sharp: np.ndarray,
    blurred: np.ndarray,
    pixels: np.ndarray,
    shape: np.ndarray,
    centre_px: np.ndarray,
    focal_px: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rings are round as seen along the blob's own ray, so turning the camera does not change them.

    The images are of the stretched view. `shape` takes their pixels back, to where the axis is at `centre_px`.
    """
    count, samples, f32 = len(pixels), OFFSETS.shape[1], np.float32
    rays, axes, rings = np.empty((count, 3)), np.empty((count, 2, 3)), np.empty((count, samples), np.float32)
    right, bottom, stride = f32(sharp.shape[1] - 1.01), f32(sharp.shape[0] - 1.01), np.uint64(sharp.shape[1])
    starts, shares, one = np.empty(samples, np.uint32), np.empty((2, samples), np.float32), np.uint64(1)
    for i in range(count):
        x = (shape[0, 0] * pixels[i, 0] + shape[0, 1] * pixels[i, 1] - centre_px[0]) / focal_px
        y = (shape[1, 0] * pixels[i, 0] + shape[1, 1] * pixels[i, 1] - centre_px[1]) / focal_px
        z = 1 / np.sqrt(1 + x * x + y * y)
        x, y, root = x * z, y * z, np.sqrt(z)
        bend, radius = 1 / (1 + z), RINGS_PX[-1] * z * root / focal_px
        rays[i, 0], rays[i, 1], rays[i, 2] = x, y, z
        for k in range(2):
            across, down = radius * shape[0, k], radius * shape[1, k]
            outward = x * across + y * down
            axes[i, k, 0], axes[i, k, 1], axes[i, k, 2] = (
                across - bend * x * outward,
                down - bend * y * outward,
                -outward,
            )
        xx, xy, yy = f32(root + bend * x * x / root), f32(bend * x * y / root), f32(root + bend * y * y / root)
        for k in range(samples):
            u = f32(pixels[i, 0]) + xx * OFFSETS[0, k] + xy * OFFSETS[1, k]
            v = f32(pixels[i, 1]) + xy * OFFSETS[0, k] + yy * OFFSETS[1, k]
            u, v = u if u > f32(0) else f32(0), v if v > f32(0) else f32(0)
            u, v = u if u < right else right, v if v < bottom else bottom
            starts[k] = np.int32(np.floor(v) * f32(stride) + np.floor(u))
            shares[0, k], shares[1, k] = u - np.floor(u), v - np.floor(v)
        for ring in range(len(RINGS_PX)):
            flat = (sharp if ring < BLOBS.sharp_rings else blurred).reshape(-1)
            for k in range(np.uint64(ring * SPOKES), np.uint64((ring + 1) * SPOKES)):
                at = np.uint64(starts[k])
                upper = flat[at] + shares[0, k] * (flat[at + one] - flat[at])
                lower = flat[at + stride] + shares[0, k] * (flat[at + stride + one] - flat[at + stride])
                rings[i, k] = upper + shares[1, k] * (lower - upper)
    return rays, axes, rings.reshape(count, len(RINGS_PX), SPOKES)
