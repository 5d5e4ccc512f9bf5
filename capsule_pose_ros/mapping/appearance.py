"""Makes each patch the mean of its observations, which removes the noise, blur and glints of any one image."""

import numpy as np

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.reconstruction import Observations, Reconstruction
from capsule_pose_ros.mapping.seeding import limit_tilt
from capsule_pose_ros.mapping.settings import PATCHES
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.runtime.progress import MAX_THREADS, parallel_map
from capsule_pose_ros.vision.matching import TEXELS, match, new_scratch, sample
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches, place, texel_steps

# Fewer are not worth a thread.
LANE_OBSERVATIONS = 50_000


def average_appearance(reconstruction: Reconstruction, pyramids: np.ndarray) -> Map:
    """With new templates, lines of sight and tilts, from the first camera's observations."""
    patches, poses, seen = reconstruction.map.patches, reconstruction.keyframes.poses, reconstruction.observations
    projections = reconstruction.view.matrix @ poses.inverse().matrices
    sums, weights = np.zeros((2, len(patches.points_m), TEXELS), np.float32)
    sights, tilt_normals = 1e-3 * patches.sights.astype(np.float64), np.zeros((len(sums), 2, 3))

    def accumulate(rows: np.ndarray) -> None:
        _accumulate(pyramids, projections, poses.positions_m, patches, seen, rows, sums, weights, sights, tilt_normals)

    # Each lane has landmarks of its own, so none waits for another.
    lanes, rows = min(len(seen.landmarks) // LANE_OBSERVATIONS, MAX_THREADS), np.arange(len(seen.landmarks))
    if lanes > 1:
        list(parallel_map(accumulate, (rows[seen.landmarks // 64 % lanes == lane] for lane in range(lanes))))
    else:
        accumulate(rows)
    # An inherited patch is the mean of observations that are gone.
    earlier = PATCHES.inherited_observations * reconstruction.inherited[:, None]
    sums += earlier * patches.templates.reshape(-1, TEXELS) / PATCHES.template_contrast
    sights += earlier * patches.sights
    templates = sums / (weights + earlier + 0.1)
    templates -= templates.mean(axis=1, keepdims=True)
    templates *= PATCHES.template_contrast / (templates.std(axis=1, keepdims=True) + 1e-9)
    sights = unit(sights)

    damping = PATCHES.tilt_damping * (1 + earlier[:, :, None]) * np.eye(2)
    tilts = np.linalg.solve(tilt_normals[:, :, :2] + damping, tilt_normals[:, :, 2:]).clip(-0.5, 0.5)
    lengths_m = np.linalg.norm(patches.axes_m, axis=2, keepdims=True)
    axes_m = patches.axes_m + tilts * lengths_m * patches.sights[:, None]
    normals = limit_tilt(unit(np.cross(axes_m[:, 0], axes_m[:, 1])), sights)
    # Sliding the axes along the line of sight tilts the patch without changing how it looks from there.
    axes_m -= (axes_m @ normals[:, :, None]) / (normals * sights).sum(axis=1)[:, None, None] * sights[:, None]
    templates = templates.round().clip(-127, 127).reshape(-1, PATCH_TEXELS, PATCH_TEXELS)
    return reconstruction.map.updated(axes_m=axes_m, sights=sights, templates=templates)


def matched_again(reconstruction: Reconstruction, pyramids: np.ndarray) -> np.ndarray:
    """The observations' matches, each looked for anew where it was. One that is not found again stays as it is."""
    seen, matches = reconstruction.observations, reconstruction.observations.matches.copy()
    projections = reconstruction.view.matrix @ reconstruction.keyframes.poses.inverse().matrices
    _match_again(pyramids, projections, reconstruction.map.patches, seen, matches)
    return matches


@kernel
def _match_again(
    pyramids: np.ndarray, projections: np.ndarray, patches: Patches, seen: Observations, matches: np.ndarray
) -> None:
    s, shifted = new_scratch(), np.empty((3, 4))
    h = s.view_H_texels
    for k in range(len(matches)):
        keyframe, row, was = seen.keyframes[k], seen.landmarks[k], seen.matches[k]
        projection = projections[keyframe]
        if seen.cameras[k] != 0 or place(patches.points_m, patches.axes_m, row, projection, h) < 0:
            continue
        for j in range(4):
            shifted[0, j] = projection[0, j] + (was["x"] - h[0, 2] / h[2, 2]) * projection[2, j]
            shifted[1, j] = projection[1, j] + (was["y"] - h[1, 2] / h[2, 2]) * projection[2, j]
            shifted[2, j] = projection[2, j]
        if not match(pyramids[keyframe], patches, row, shifted, 1, s, matches[k]):
            matches[k] = was


@kernel
def _accumulate(
    pyramids: np.ndarray,
    projections: np.ndarray,
    eyes: np.ndarray,
    patches: Patches,
    seen: Observations,
    rows: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    sights: np.ndarray,
    tilt_normals: np.ndarray,
) -> None:
    """Adds those rows of `seen` to each patch's texels, their weights, its line of sight, and its tilt's equations."""
    n, s = PATCH_TEXELS, new_scratch()
    h = s.view_H_texels
    for k in rows:
        keyframe, row, found = seen.keyframes[k], seen.landmarks[k], seen.matches[k]
        projection = projections[keyframe]
        level = place(patches.points_m, patches.axes_m, row, projection, h)
        if level < 0 or seen.cameras[k] != 0:
            continue
        x, y = h[0, 2] / h[2, 2], h[1, 2] / h[2, 2]
        for j in range(3):
            h[0, j] += (found["x"] - x) * h[2, j]
            h[1, j] += (found["y"] - y) * h[2, j]
        visible = sample(pyramids[keyframe], level, 0.0, 0.0, n, s)
        template, energy, product = patches.templates[row].reshape(-1), np.float32(1), np.float32(0)
        mean = s.values[:TEXELS].sum() / (visible + 1e-3)
        for t in range(TEXELS):
            s.values[t] -= np.float32(mean) * s.weights[t]
            energy += s.values[t] ** 2
            product += s.values[t] * template[t]
        trust, gain = np.float32(found["correlation"] ** 4), np.float32(np.sqrt(visible / energy))
        for t in range(TEXELS):
            sums[row, t] += trust * gain * s.values[t]
            weights[row, t] += trust * s.weights[t]
        distance_m = 0.0
        for j in range(3):
            distance_m += (patches.points_m[row, j] - eyes[keyframe, j]) ** 2
        for j in range(3):
            sights[row, j] += trust * (patches.points_m[row, j] - eyes[keyframe, j]) / np.sqrt(distance_m)

        # Lifting a texel by its own size along the usual line of sight would move its image by (du, dv) texels.
        p, q, r = 0.0, 0.0, 0.0
        for j in range(3):
            p += (projection[0, j] - x * projection[2, j]) * patches.sights[row, j]
            q += (projection[1, j] - y * projection[2, j]) * patches.sights[row, j]
            r += patches.axes_m[row, 0, j] ** 2
        xu, xv, yu, yv = texel_steps(h)
        scale = np.sqrt(r) / h[2, 2] / (xu * yv - xv * yu)
        du, dv = (yv * p - xv * q) * scale, (xu * q - yu * p) * scale
        match_gain = found["correlation"] ** 2 * energy / max(product, 1.0)
        uu = uv = vv = ur = vr = 0.0
        for v in range(1, n - 1):
            for u in range(1, n - 1):
                t = v * n + u
                slope = du * (float(template[t + 1]) - template[t - 1]) + dv * (
                    float(template[t + n]) - template[t - n]
                )
                a, b = 0.5 * s.weights[t] * slope * (u - (n - 1) / 2), 0.5 * s.weights[t] * slope * (v - (n - 1) / 2)
                residual = template[t] - s.values[t] / match_gain
                uu, uv, vv, ur, vr = uu + a * a, uv + a * b, vv + b * b, ur + a * residual, vr + b * residual
        for i, j, value in ((0, 0, uu), (0, 1, uv), (1, 0, uv), (1, 1, vv), (0, 2, ur), (1, 2, vr)):
            tilt_normals[row, i, j] += trust * value
