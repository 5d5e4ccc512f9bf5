"""The renderer's per-pixel loops. They draw the wall for a pinhole, and gather the lens's rays from that view."""

from typing import Any, NamedTuple

import numpy as np

from capsule_pose_ros.runtime.kernel import kernel

NEAR_M = 0.0005
# Linear blue, green and red: the share of the wall's reflectance that one unit of each pigment changes.
BLOOD_BGR = (0.0095, 0.0112, 0.0032)
PALLOR = 0.0020
RIPPLE = 0.0030
# The film mirrors the lamp where its normal is within about 12 degrees of the line of sight.
GLINT_COSINE = 0.976


class Material(NamedTuple):
    """The wall's look; see `Anatomy`."""

    texel_m: float
    contrast: float
    gloss: float
    mucosa_bgr: np.ndarray


@kernel
def rasterize(
    wall_m: np.ndarray, rotation: np.ndarray, position_m: np.ndarray, pinhole: np.ndarray, hits: np.ndarray
) -> None:
    """Fills `hits` (h, w, 3) with inverse depth (0 for no wall) and the wall's fractional ring and spoke."""
    fx, fy, cx, cy = pinhole
    height, width = hits.shape[:2]
    rings, spokes = wall_m.shape[:2]
    screen = np.empty((rings, spokes, 3), np.float32)
    outside = np.empty((rings, spokes), np.uint8)
    for i in range(rings):
        for j in range(spokes):
            x, y, z = wall_m[i, j, 0] - position_m[0], wall_m[i, j, 1] - position_m[1], wall_m[i, j, 2] - position_m[2]
            depth = x * rotation[0, 2] + y * rotation[1, 2] + z * rotation[2, 2]
            w = 1 / max(depth, NEAR_M)
            u = (x * rotation[0, 0] + y * rotation[1, 0] + z * rotation[2, 0]) * w * fx + cx
            v = (x * rotation[0, 1] + y * rotation[1, 1] + z * rotation[2, 1]) * w * fy + cy
            screen[i, j, 0], screen[i, j, 1], screen[i, j, 2] = u, v, w
            outside[i, j] = (u < 0) + 2 * (u > width) + 4 * (v < 0) + 8 * (v > height) + 16 * (depth < NEAR_M)
    hits.fill(0)
    for i in range(rings - 1):
        for j in range(spokes - 1):
            a, b, c, d = outside[i, j], outside[i + 1, j], outside[i, j + 1], outside[i + 1, j + 1]
            if a & b & c & d or (a | b | c | d) & 16:
                continue
            # A cell's two triangles have their right angles at opposite corners.
            for corner in range(2):
                i0, j0, step = i + corner, j + corner, 1 - 2 * corner
                u0, v0, w0 = screen[i0, j0, 0], screen[i0, j0, 1], screen[i0, j0, 2]
                u1, v1, w1 = screen[i0 + step, j0, 0], screen[i0 + step, j0, 1], screen[i0 + step, j0, 2]
                u2, v2, w2 = screen[i0, j0 + step, 0], screen[i0, j0 + step, 1], screen[i0, j0 + step, 2]
                area = (u1 - u0) * (v2 - v0) - (u2 - u0) * (v1 - v0)
                if area >= 0:
                    continue
                left, right = max(int(np.ceil(min(u0, u1, u2))), 0), min(int(max(u0, u1, u2)) + 1, width)
                for row in range(max(int(np.ceil(min(v0, v1, v2))), 0), min(int(max(v0, v1, v2)) + 1, height)):
                    for column in range(left, right):
                        s = ((column - u0) * (v2 - v0) - (row - v0) * (u2 - u0)) / area
                        t = ((row - v0) * (u1 - u0) - (column - u0) * (v1 - v0)) / area
                        if min(s, t, 1 - s - t) < -1e-5:
                            continue
                        w = w0 + s * (w1 - w0) + t * (w2 - w0)
                        if w > hits[row, column, 0]:
                            hits[row, column, 0] = w
                            hits[row, column, 1] = i0 + step * s * w1 / w
                            hits[row, column, 2] = j0 + step * t * w2 / w


@kernel
def _sample(grid: np.ndarray, row: float, column: float, channel: int) -> Any:
    """Bilinear; the caller keeps `row` and `column` short of the last ones."""
    i, j = np.uint32(row), np.uint32(column)
    below, beside = np.uint32(i + 1), np.uint32(j + 1)
    s, t = np.float32(row - i), np.float32(column - j)
    a, b = np.float32(grid[i, j, channel]), np.float32(grid[i, beside, channel])
    c, d = np.float32(grid[below, j, channel]), np.float32(grid[below, beside, channel])
    top = a + t * (b - a)
    return top + s * (c + t * (d - c) - top)


@kernel
def shade(
    hits: np.ndarray,
    rotation: np.ndarray,
    pinhole: np.ndarray,
    lamps_m: np.ndarray,
    normals: np.ndarray,
    sharp: np.ndarray,
    soft: np.ndarray,
    material: Material,
    radiance: np.ndarray,
) -> None:
    """Fills `radiance` (h, w, 3). Against aliasing, `soft` takes over where a pixel spans several texels.

    `lamps_m` (n, 3) are the lamps' offsets from the lens, along the world's axes.
    """
    texel_m, contrast, gloss, mucosa_bgr = material
    fx, fy, cx, cy = pinhole
    rings, spokes = normals.shape[0] - 1, normals.shape[1] - 1
    for row in range(hits.shape[0]):
        for column in range(hits.shape[1]):
            if hits[row, column, 0] == 0:
                radiance[row, column, :] = 0
                continue
            ring = min(max(hits[row, column, 1], 0), rings - 1e-3)
            spoke = min(max(hits[row, column, 2], 0), spokes - 1e-3)
            x, y = (column - cx) / fx, (row - cy) / fy
            axial = 1 / np.sqrt(x * x + y * y + 1)
            nearness = hits[row, column, 0] * axial
            ex = -(rotation[0, 0] * x + rotation[0, 1] * y + rotation[0, 2]) * axial
            ey = -(rotation[1, 0] * x + rotation[1, 1] * y + rotation[1, 2]) * axial
            ez = -(rotation[2, 0] * x + rotation[2, 1] * y + rotation[2, 2]) * axial
            nx, ny, nz = (
                _sample(normals, ring, spoke, 0),
                _sample(normals, ring, spoke, 1),
                _sample(normals, ring, spoke, 2),
            )
            facing = max(nx * ex + ny * ey + nz * ez, 0.0)

            v, u = ring * ((len(sharp) - 1) / rings), spoke * ((len(sharp) - 1) / spokes)
            blood, pallor = _sample(sharp, v, u, 0), _sample(sharp, v, u, 1)
            texels = axial * axial / (nearness * fx * texel_m * (0.3 + 0.7 * facing))
            if texels > 2:
                blood += min((texels - 2) / 4, 1.0) * (_sample(soft, v, u, 0) - blood)
            range_m, diffuse, glint, is_rippled = 1 / nearness, 0.0, 0.0, False
            mx = my = mz = 0.0
            for k in range(len(lamps_m)):
                lx, ly, lz = ex * range_m + lamps_m[k, 0], ey * range_m + lamps_m[k, 1], ez * range_m + lamps_m[k, 2]
                closeness = 1 / np.sqrt(lx * lx + ly * ly + lz * lz)
                lx, ly, lz = lx * closeness, ly * closeness, lz * closeness
                beam = lx * rotation[0, 2] + ly * rotation[1, 2] + lz * rotation[2, 2]
                # Tissue scatters light under its surface and across the cavity, which softens shading and fall-off.
                lamp = (closeness * closeness * (0.35 + 0.65 * beam * beam) + 60.0) / len(lamps_m)
                lit = max(nx * lx + ny * ly + nz * lz, 0.0)
                diffuse += lamp * (0.3 + 0.7 * lit)
                if lit + facing > 2 * 0.85:
                    if not is_rippled:
                        mx, my = nx + RIPPLE * _sample(sharp, v, u, 2), ny + RIPPLE * _sample(sharp, v, u, 3)
                        mz, is_rippled = nz + RIPPLE * _sample(sharp, v, u, 4), True
                    hx, hy, hz = lx + ex, ly + ey, lz + ez
                    lengths = np.sqrt((mx * mx + my * my + mz * mz) * (hx * hx + hy * hy + hz * hz))
                    mirror = (mx * hx + my * hy + mz * hz) / lengths
                    glint += lamp * gloss * max((mirror - GLINT_COSINE) / (1 - GLINT_COSINE), 0.0) ** 3
            diffuse *= 1 + contrast * PALLOR * pallor
            for channel in range(3):
                reflectance = mucosa_bgr[channel] / (1 + contrast * BLOOD_BGR[channel] * blood)
                radiance[row, column, channel] = diffuse * reflectance + glint


@kernel
def expose(
    radiance: np.ndarray,
    hits: np.ndarray,
    pinhole: np.ndarray,
    rays: np.ndarray,
    sweep: np.ndarray,
    readout: float,
    image: np.ndarray,
) -> None:
    """Gathers `image` along the lens's `rays` (h, w, 2) while the camera moves by `sweep` (shift, then turn).

    The bottom row is exposed `readout` exposures after the top one.
    """
    fx, fy, cx, cy = pinhole
    last_row, last_column = radiance.shape[0] - 1.001, radiance.shape[1] - 1.001
    tx, ty, tz, rx, ry, rz = sweep
    for row in range(rays.shape[0]):
        delay = readout * ((row + 0.5) / rays.shape[0] - 0.5)
        for column in range(rays.shape[1]):
            x, y = rays[row, column, 0], rays[row, column, 1]
            u, v = x * fx + cx, y * fy + cy
            w = hits[int(v), int(u), 0]
            du = fx * (w * (x * tz - tx) + x * y * rx - (1 + x * x) * ry + y * rz)
            dv = fy * (w * (y * tz - ty) + (1 + y * y) * rx - x * y * ry - x * rz)
            taps = min(int(max(abs(du), abs(dv)) / 1.5) + 1, 12)
            blue = green = red = 0.0
            for tap in range(taps):
                share = (tap + 0.5) / taps - 0.5 - delay
                at_v, at_u = min(max(v + share * dv, 0), last_row), min(max(u + share * du, 0), last_column)
                blue += _sample(radiance, at_v, at_u, 0)
                green += _sample(radiance, at_v, at_u, 1)
                red += _sample(radiance, at_v, at_u, 2)
            image[row, column, 0], image[row, column, 1], image[row, column, 2] = blue / taps, green / taps, red / taps
