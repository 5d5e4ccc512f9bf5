"""Finds a patch in a frame, to a fraction of a pixel, and says how sure that is in each direction."""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches, place, texel_steps
from capsule_pose_ros.vision.pyramid import MASKED, level_rows

TEXELS = PATCH_TEXELS**2
MAX_RADIUS = 6
# One try at a patch. It is `visible` unless it was hidden or too small. Only one that was `found` has a pixel (x, y), a
# 2x2 information matrix (xx, xy, yy) in pixels, and a correlation. `level` is that of the pyramid.
MATCH = np.dtype(
    [
        *((name, float) for name in ("x", "y", "xx", "xy", "yy", "correlation")),
        ("level", np.int8),
        ("visible", bool),
        ("found", bool),
    ],
    align=True,
)


class MatchSettings(NamedTuple):
    """When a patch counts as found, and how far that is trusted."""

    # A glint may hide part of a patch, but what is left must outweigh it.
    min_visible_share: float = 0.55
    # Below this, under a quarter of what the frame shows there is the patch.
    min_correlation: float = 0.5
    # A patch that fits this well where it is expected would fit no better a whole texel away.
    sure_correlation: float = 0.65
    # Neighbouring residuals are alike, so a patch holds one independent sample in this many texels.
    texels_per_sample: float = 5.0
    # No match is better than this: the wall is not flat, and its shading moves.
    floor_texels: float = 0.1


MATCHING = MatchSettings()
HOPELESS_CORRELATION = MATCHING.min_correlation / 2


class Scratch(NamedTuple):
    """Work space for `match`, which leaves the aligned texels in `values` and their 0 or 1 weights in `weights`."""

    view_H_texels: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    template: np.ndarray
    slope_u: np.ndarray
    slope_v: np.ndarray
    padded: np.ndarray
    energies: np.ndarray
    offsets: np.ndarray
    corners: np.ndarray


def matches_at(pixels: np.ndarray, sigma_px: float) -> np.ndarray:
    """Matches that were found at `pixels` (n, 2), as surely in every direction."""
    matches = np.zeros(len(pixels), MATCH)
    matches["x"], matches["y"] = pixels.T
    matches["xx"] = matches["yy"] = sigma_px**-2
    matches["visible"] = matches["found"] = True
    return matches


def pixels_of(matches: np.ndarray) -> np.ndarray:
    return np.stack([matches["x"], matches["y"]], axis=-1)


def match_all(
    pyramid: np.ndarray,
    patches: Patches,
    rows: np.ndarray,
    view_matrix: np.ndarray,
    camera_T_world: Pose,
    radius: int,
    shifts_px: np.ndarray | None = None,
) -> np.ndarray:
    """A `MATCH` for each of `rows`, searched for within `radius` texels of where the pose puts it.

    Each patch is expected `shifts_px` (n, 2) from there. That shift is taken out of its match.
    """
    matches, shifts_px = np.zeros(len(rows), MATCH), np.zeros((len(rows), 2)) if shifts_px is None else shifts_px
    _match_all(pyramid, patches, rows, view_matrix @ camera_T_world.matrix, radius, shifts_px, matches)
    return matches


@kernel
def new_scratch() -> Scratch:
    size = _whole_vectors((PATCH_TEXELS + 2 * MAX_RADIUS + 1) ** 2)
    s, offsets, corners = np.zeros((7, size), np.float32), np.zeros(size, np.uint32), np.zeros(4 * size, np.int8)
    return Scratch(np.empty((3, 3)), s[0], s[1], s[2], s[3], s[4], s[5], s[6], offsets, corners)


@kernel
def _match_all(
    pyramid: np.ndarray,
    patches: Patches,
    rows: np.ndarray,
    projection: np.ndarray,
    radius: int,
    shifts_px: np.ndarray,
    matches: np.ndarray,
) -> None:
    scratch, shifted = new_scratch(), projection.copy()
    for k in range(len(rows)):
        for i in range(2):
            for j in range(4):
                shifted[i, j] = projection[i, j] + shifts_px[k, i] * projection[2, j]
        if match(pyramid, patches, rows[k], shifted, radius, scratch, matches[k]):
            matches[k]["x"] -= shifts_px[k, 0]
            matches[k]["y"] -= shifts_px[k, 1]


@kernel_part
def match(
    pyramid: np.ndarray, patches: Patches, row: int, projection: np.ndarray, radius: int, s: Scratch, out: np.ndarray
) -> bool:
    """Looks for one patch within `radius` texels of where `projection` puts it, and fills in the match `out`."""
    h = s.view_H_texels
    level = place(patches.points_m, patches.axes_m, row, projection, h)
    out["level"], out["visible"], out["found"] = level, False, False
    if level < 0:
        return False
    _load(patches.templates, row, s)
    # Within one texel, steps from where the patch is expected mostly find it, and spare it the search.
    searched = radius if radius > 1 else 0
    while True:
        u, v, side = 0.0, 0.0, PATCH_TEXELS + 2 * searched
        if searched:
            if sample(pyramid, level, u, v, side, s) < MATCHING.min_visible_share * side * side:
                return False
            u, v = _search(searched, s)
        least_correlation = HOPELESS_CORRELATION if searched == radius else MATCHING.sure_correlation
        is_visible, correlation, u, v, uu, uv, vv = _refine(pyramid, level, u, v, least_correlation, s)
        if searched == radius or correlation >= MATCHING.sure_correlation:
            break
        searched = radius
    out["visible"] = is_visible
    if not (correlation > MATCHING.min_correlation and max(abs(u), abs(v)) < radius + 1.5):
        return False
    depth = h[2, 0] * u + h[2, 1] * v + h[2, 2]
    out["x"], out["y"] = (h[0, 0] * u + h[0, 1] * v + h[0, 2]) / depth, (h[1, 0] * u + h[1, 1] * v + h[1, 2]) / depth
    xu, xv, yu, yv = texel_steps(h)
    xx = xu * xu * uu + 2 * xu * xv * uv + xv * xv * vv
    xy = xu * yu * uu + (xu * yv + xv * yu) * uv + xv * yv * vv
    yy = yu * yu * uu + 2 * yu * yv * uv + yv * yv * vv
    determinant = xx * yy - xy * xy
    out["xx"], out["xy"], out["yy"] = yy / determinant, -xy / determinant, xx / determinant
    out["correlation"], out["found"] = correlation, True
    return True


@kernel_part
def _refine(
    pyramid: np.ndarray, level: int, u: float, v: float, least_correlation: float, s: Scratch
) -> tuple[bool, float, float, float, float, float, float]:
    """Whether the patch is visible, and then like `_align`, in up to three steps from (u, v)."""
    correlation, uu, uv, vv = 0.0, 0.0, 0.0, 0.0
    for _ in range(3):
        if sample(pyramid, level, u, v, PATCH_TEXELS, s) < MATCHING.min_visible_share * TEXELS:
            return False, 0.0, u, v, uu, uv, vv
        correlation, du, dv, uu, uv, vv = _align(s)
        u, v = u + du, v + dv
        if correlation < least_correlation or du * du + dv * dv < 0.2**2:
            break
    return True, correlation, u, v, uu, uv, vv


@kernel_part
def sample(pyramid: np.ndarray, level: int, u: float, v: float, side: int, s: Scratch) -> float:
    """Resamples a square of texels centred on (u, v) into the scratch space. Returns how many are not masked."""
    top, rows = level_rows(pyramid.shape[0], level)
    stride, h, f32 = pyramid.shape[1], s.view_H_texels, np.float32
    scale, u, v = 1 / (1 << level), u - (side - 1) / 2, v - (side - 1) / 2
    xu, xv, x0 = f32(h[0, 0] * scale), f32(h[0, 1] * scale), f32((h[0, 0] * u + h[0, 1] * v + h[0, 2]) * scale)
    yu, yv, y0 = f32(h[1, 0] * scale), f32(h[1, 1] * scale), f32((h[1, 0] * u + h[1, 1] * v + h[1, 2]) * scale)
    zu, zv, z0 = f32(h[2, 0]), f32(h[2, 1]), f32(h[2, 0] * u + h[2, 1] * v + h[2, 2])
    right, bottom, per_side = f32((stride >> level) - 1.01), f32(rows - 1.01), f32(1 / side)
    values, weights, offsets, corners, pixels = s.values, s.weights, s.offsets, s.corners, pyramid.reshape(-1)
    # Three loops, because the arithmetic vectorizes only without the scattered reads.
    count = side * side
    for k in range(_whole_vectors(count)):
        down = np.floor((f32(np.int32(k)) + f32(0.5)) * per_side)
        across = f32(np.int32(k)) - down * f32(side)
        nearness = f32(1) / (z0 + zu * across + zv * down)
        x, y = (x0 + xu * across + xv * down) * nearness, (y0 + yu * across + yv * down) * nearness
        x, y = x if x > f32(0) else f32(0), y if y > f32(0) else f32(0)
        x, y = x if x < right else right, y if y < bottom else bottom
        offsets[k] = np.int32((np.floor(y) + f32(top)) * f32(stride) + np.floor(x))
        values[k], weights[k] = x - np.floor(x), y - np.floor(y)
    one, below = np.uint64(1), np.uint64(stride)
    for k in range(count):
        at = np.uint64(offsets[k])
        a, b, c, d = pixels[at], pixels[at + one], pixels[at + below], pixels[at + below + one]
        corners[4 * k], corners[4 * k + 1], corners[4 * k + 2], corners[4 * k + 3] = a, b, c, d
    visible = f32(0)
    for k in range(_whole_vectors(count)):
        a, b, c, d = f32(corners[4 * k]), f32(corners[4 * k + 1]), f32(corners[4 * k + 2]), f32(corners[4 * k + 3])
        upper, lower = a + values[k] * (b - a), c + values[k] * (d - c)
        weight = f32((a > f32(MASKED)) & (b > f32(MASKED)) & (c > f32(MASKED)) & (d > f32(MASKED)) & (k < count))
        values[k], weights[k] = weight * (upper + weights[k] * (lower - upper)), weight
        visible += weight
    return float(visible)


@kernel_part
def _whole_vectors(count: int) -> int:
    """A loop that runs on to this count has no slow remainder."""
    return (count + 15) // 16 * 16


@kernel_part
def _load(templates: np.ndarray, row: int, s: Scratch) -> None:
    """The template as floats, and its slopes, which are one-sided at the rim."""
    flat, t, n = templates[row].reshape(-1), s.template, PATCH_TEXELS
    for k in range(TEXELS):
        t[k] = flat[k]
    for k in range(TEXELS - 2):
        s.slope_u[k + 1] = np.float32(0.5) * (t[k + 2] - t[k])
    for k in range(TEXELS - 2 * n):
        s.slope_v[k + n] = np.float32(0.5) * (t[k + 2 * n] - t[k])
    for k in range(n):
        first, last = k * n, k * n + n - 1
        s.slope_u[first], s.slope_u[last] = t[first + 1] - t[first], t[last] - t[last - 1]
        s.slope_v[k], s.slope_v[TEXELS - n + k] = t[k + n] - t[k], t[TEXELS - n + k] - t[TEXELS - 2 * n + k]


@kernel_part
def _search(radius: int, s: Scratch) -> tuple[float, float]:
    """The whole-texel shift with the best correlation. Padding the template's rows makes each try one flat sum."""
    side = PATCH_TEXELS + 2 * radius
    values, padded, energies = s.values, s.padded, s.energies
    starts, length = np.uint64(_whole_vectors((2 * radius + 1) * side)), np.uint64(_whole_vectors(PATCH_TEXELS * side))
    # The energy under each try is summed down the columns, and then across.
    for k in range(starts):
        energy = np.float32(0)
        for down in range(PATCH_TEXELS):
            energy += values[k + np.uint64(down * side)] ** 2
        padded[k] = energy
    for k in range(starts):
        energy = np.float32(1)
        for across in range(PATCH_TEXELS):
            energy += padded[k + np.uint64(across)]
        energies[k] = energy
    for k in range(length):
        padded[k] = 0
    for down in range(PATCH_TEXELS):
        for across in range(PATCH_TEXELS):
            padded[np.uint64(down * side + across)] = s.template[down * PATCH_TEXELS + across]
    best, best_u, best_v = np.float32(0), 0, 0
    for v in range(2 * radius + 1):
        for u in range(2 * radius + 1):
            start, product = np.uint64(v * side + u), np.float32(0)
            for k in range(length):
                product += values[start + k] * padded[k]
            score = product * abs(product) / energies[start]
            if score > best:
                best, best_u, best_v = score, u - radius, v - radius
    return float(best_u), float(best_v)


@kernel_part
def _align(s: Scratch) -> tuple[float, float, float, float, float, float]:
    """One Gauss-Newton step with free gain and offset: correlation, step (u, v) and covariance (uu, uv, vv)."""
    n = i = t = a = b = ii = tt = it = aa = ab = bb = ai = at = bi = bt = np.float32(0)
    for k in range(TEXELS):
        weight, value = s.weights[k], s.values[k]
        texel, across, down = weight * s.template[k], weight * s.slope_u[k], weight * s.slope_v[k]
        n, i, t, a, b = n + weight, i + value, t + texel, a + across, b + down
        ii, tt, it = ii + value * value, tt + texel * texel, it + value * texel
        aa, ab, bb = aa + across * across, ab + across * down, bb + down * down
        ai, at, bi, bt = ai + across * value, at + across * texel, bi + down * value, bt + down * texel
    image_energy, energy, product = ii - i * i / n + 1, tt - t * t / n + 1, it - i * t / n
    correlation = product / np.sqrt(image_energy * energy)
    if not correlation > 0.1:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    gain, at_centred, bt_centred = product / energy, at - a * t / n, bt - b * t / n
    ridge = 1e-3 * energy
    huu, hvv = aa - a * a / n - at_centred**2 / energy + ridge, bb - b * b / n - bt_centred**2 / energy + ridge
    huv = ab - a * b / n - at_centred * bt_centred / energy
    gu, gv = at_centred - (ai - a * i / n) / gain, bt_centred - (bi - b * i / n) / gain
    determinant = huu * hvv - huv * huv
    du, dv = (hvv * gu - huv * gv) / determinant, (huu * gv - huv * gu) / determinant
    damping = 1 / max(1.0, np.hypot(du, dv))
    variance = MATCHING.texels_per_sample * energy * (1 / correlation**2 - 1) / n / determinant
    floor = MATCHING.floor_texels**2
    du, dv = du * damping, dv * damping
    return correlation, float(du), float(dv), variance * hvv + floor, -variance * huv, variance * huu + floor
