"""The wall's texture: mottling, branching vessels with bare stretches between them, and a rippled wet film."""

import cv2
import numpy as np

from capsule_pose_ros.simulation.noise import SolidNoise

TEXELS = 1536
# Mottling and ripples are smooth enough to be drawn this coarsely.
COARSE_TEXELS = 512
VESSEL_STEP_M = 0.0004
SUBTEXEL_BITS = 4


def paint_mucosa(wall_m: np.ndarray, vessel_trees: int, rng: np.random.Generator) -> np.ndarray:
    """(TEXELS, TEXELS, 5) int8 over the wall's grid: blood, pallor, and the film's tilt along each world axis."""
    noise = SolidNoise(rng)
    points_m = _stretch(wall_m, COARSE_TEXELS)

    def layers(broad: dict[float, float], fine: dict[float, float]) -> np.ndarray:
        """Each dictionary maps a blob's width in metres to its strength."""
        total = np.zeros((COARSE_TEXELS, COARSE_TEXELS), np.float32)
        for points, strengths in ((wall_m, broad), (points_m, fine)):
            for blob_m, strength in strengths.items():
                total += strength * _stretch(noise.draw(points, blob_m), COARSE_TEXELS)
        return total

    blood = layers({0.03: 5.0, 0.011: 3.5, 0.0045: 3.0}, {0.0016: 2.5})
    pallor = layers({0.02: 16.0, 0.005: 14.0}, {0.0014: 15.0})
    showing = np.clip(0.6 + layers({0.03: 0.38, 0.007: 0.2}, {}), 0, 1)
    ripples = [layers({}, {0.0011: 26.0}) for _ in range(3)]
    blood = _stretch(blood, TEXELS) + _stretch(showing, TEXELS) * _draw_vessels(wall_m, vessel_trees, rng) * np.float32(
        0.4
    )
    texture = np.empty((TEXELS, TEXELS, 5), np.int8)
    for index, channel in enumerate([blood, pallor, *ripples]):
        texture[..., index] = np.rint(np.clip(_stretch(channel, TEXELS), -127, 127))
    return texture


def _stretch(grid: np.ndarray, size: int) -> np.ndarray:
    """Resamples with the corners fixed, so that the two sides of the seam stay equal."""
    if grid.shape[:2] == (size, size):
        return grid
    scale = np.diag([(grid.shape[1] - 1) / (size - 1), (grid.shape[0] - 1) / (size - 1), 1])[:2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(grid.astype(np.float32), scale, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _draw_vessels(wall_m: np.ndarray, trees: int, rng: np.random.Generator) -> np.ndarray:
    """Random walks that fork into ever thinner and fainter branches."""
    ring_m, meridian_m = (np.linalg.norm(np.diff(wall_m, axis=axis), axis=2).sum(axis=axis) for axis in (1, 0))
    rows = np.linspace(0, TEXELS - 1, len(ring_m))
    # Three turns side by side, folded together at the end, let vessels cross the seam.
    canvas = np.zeros((TEXELS, 3 * TEXELS), np.uint8)
    roots = zip(
        rng.uniform(TEXELS, 2 * TEXELS, trees),
        rng.choice(rows, trees, p=ring_m / ring_m.sum()),
        strict=True,
    )
    branches = [(x, y, rng.uniform(0, 2 * np.pi), rng.uniform(0.5, 1.0)) for x, y in roots]
    while branches:
        x, y, heading, calibre = branches.pop(0)
        steps = int(rng.uniform(25, 70) * calibre) + 6
        bends = np.convolve(rng.normal(0, 0.13, steps), np.ones(4), "same")
        headings = heading + bends * 1.6 + np.cumsum(bends) * 0.3
        ys = y + np.cumsum(np.sin(headings)) * VESSEL_STEP_M * TEXELS / meridian_m.mean()
        xs = x + np.cumsum(np.cos(headings) * VESSEL_STEP_M * TEXELS / np.maximum(np.interp(ys, rows, ring_m), 0.03))
        line = np.rint(np.column_stack([[x, *xs], [y, *ys]]) * 2**SUBTEXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [line], False, (255 * calibre,), 1 + (calibre > 0.88), cv2.LINE_AA, SUBTEXEL_BITS)
        if calibre > 0.42:
            for fork in (steps - 1, int(rng.integers(steps))):
                branches.append(
                    (xs[fork], ys[fork], headings[fork] + rng.normal(0, 0.9), calibre * rng.uniform(0.5, 0.8))
                )
    return cv2.GaussianBlur(canvas.reshape(TEXELS, 3, TEXELS).max(axis=1), (0, 0), 0.9)
