"""Cuts new patches out of keyframes, wherever the map does not explain them yet."""

import math
from functools import reduce

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.reconstruction import Keyframes
from capsule_pose_ros.mapping.depth import DEPTH, local_planes, on_planes
from capsule_pose_ros.mapping.settings import PATCHES, PatchSettings
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.runtime.progress import parallel_map, progress
from capsule_pose_ros.vision.matching import MATCH, TEXELS, match, match_all, new_scratch, pixels_of, sample
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches, PatchIndex, place
from capsule_pose_ros.vision.pyramid import LEVELS, MASKED, pyramid_level
from capsule_pose_ros.vision.resection import linearize
from capsule_pose_ros.vision.view import pixel_rays


def add_patches(
    view: CameraModel,
    keyframes: Keyframes,
    pyramids: np.ndarray,
    landmarks: Map,
    anchors_m: dict[int, np.ndarray],
    settings: PatchSettings = PATCHES,
) -> Map:
    """`landmarks` and new ones from the keyframes in `anchors_m`, which gives the world points known in each.

    Each keyframe must know the patches of those before it, so only keyframes that lie far apart are cut at once.
    """
    index, fresh, order = PatchIndex(landmarks.patches, view), Patches.blank(0), list(anchors_m)
    cameras_T_world = keyframes.poses.inverse().matrices

    def seeds_of(keyframe: int) -> Patches:
        world_T_camera = keyframes.poses.pose(keyframe)
        pose = world_T_camera.inverse()
        near = landmarks.patches.select(index.nearby(pose)).joined(fresh.select(fresh_index.nearby(pose)))
        rows = PatchIndex(near, view).best(np.arange(len(near.points_m)), pose, settings.cells_px)
        matches = match_all(pyramids[keyframe], near, rows, view.matrix, pose, 1)
        covering = matches["correlation"] > PATCHES.min_cover_correlation
        known_m = pose.apply(np.vstack([anchors_m[keyframe], near.points_m[rows[covering]]]))
        known_m = known_m[known_m[:, 2] > 0][:: len(known_m) // PATCHES.max_anchors + 1]
        if len(known_m) < DEPTH.min_anchors:
            return Patches.blank(0)
        seeds = cut_patches(view, pyramids[keyframe], world_T_camera, matches[covering], known_m, settings.spacings_px)
        return seeds.select(
            _confirm(pyramids, keyframes.stretches, view.matrix, cameras_T_world, keyframe, seeds, settings)
        )

    batches = max(min(len(order), PATCHES.min_lane_keyframes), math.ceil(len(order) / PATCHES.max_lanes))
    for batch in progress(range(batches), "Cutting patches", batches):
        fresh_index = PatchIndex(fresh, view)
        fresh = reduce(Patches.joined, list(parallel_map(seeds_of, order[batch::batches])), fresh)
        if len(fresh.points_m) > PATCHES.merge_every:
            landmarks, fresh = landmarks.extended(fresh), Patches.blank(0)
            index = PatchIndex(landmarks.patches, view)
    return landmarks.extended(fresh)


def cut_patches(
    view: CameraModel,
    pyramid: np.ndarray,
    world_T_camera: Pose,
    covering: np.ndarray,
    anchors_m: np.ndarray,
    spacings_px: tuple[int, int, int] = PATCHES.spacings_px,
    min_central_px: float = 0.0,
) -> Patches:
    """Patches on the best corners that no match covers, on the wall through `anchors_m` (camera frame).

    A pinhole view stretches its rim. Once the camera has turned to a patch, its texels still cover `min_central_px`.
    """
    pixels, scales = [], []
    for level in range(LEVELS):
        image, spacing_px = pyramid_level(pyramid, level), spacings_px[level]
        usable = image != MASKED
        free = cv2.erode(usable.view(np.uint8), np.ones((9, 9), np.uint8))
        for x, y in (pixels_of(covering[covering["level"] == level]) / 2**level).astype(int).tolist():
            cv2.circle(free, (x, y), spacing_px, (0,), -1)
        corners = cv2.goodFeaturesToTrack(
            (image * usable).view(np.uint8) ^ 128, 0, 0.01, spacing_px, mask=free, blockSize=7
        )
        pixels.append(np.zeros((0, 2)) if corners is None else corners[:, 0] * 2.0**level)
        scales.append(np.full(len(pixels[-1]), 2.0**level))
    rays = pixel_rays(view, np.concatenate(pixels))
    planes = local_planes(anchors_m, rays)
    points_m = on_planes(planes, rays)
    sights = unit(rays)
    normals = limit_tilt(unit(planes), sights)
    across = unit(np.cross((0.0, 1.0, 0.0), normals))
    # The texel that covers one pixel's area, on this tilted plane and this far from the axis.
    texels_px = np.maximum(np.concatenate(scales), min_central_px * np.linalg.norm(rays, axis=1) ** 1.5)
    sizes_m = texels_px * points_m[:, 2] / view.fx / np.sqrt((normals * rays).sum(axis=1))
    axes_m = np.stack([across, np.cross(normals, across)], axis=1) * sizes_m[:, None, None]
    seeds, turn = Patches.blank(len(rays)), world_T_camera.rotation.T
    seeds.points_m[:], seeds.axes_m[:], seeds.sights[:] = world_T_camera.apply(points_m), axes_m @ turn, sights @ turn
    return seeds.select(_fill_templates(pyramid, view.matrix @ world_T_camera.inverse().matrix, seeds))


def limit_tilt(normals: np.ndarray, sights: np.ndarray) -> np.ndarray:
    """Turns unit normals, which point away from the camera, to within the largest tilt of their line of sight."""
    cosines = (normals * sights).sum(axis=1, keepdims=True)
    limited = np.cos(PATCHES.max_tilt_rad) * sights + np.sin(PATCHES.max_tilt_rad) * unit(normals - cosines * sights)
    return np.where(cosines < np.cos(PATCHES.max_tilt_rad), limited, normals)


@kernel
def _fill_templates(pyramid: np.ndarray, projection: np.ndarray, seeds: Patches) -> np.ndarray:
    """Returns which seeds are clear enough of glints and borders to have one."""
    s, filled = new_scratch(), np.zeros(len(seeds.points_m), np.bool_)
    for seed in range(len(filled)):
        level = place(seeds.points_m, seeds.axes_m, seed, projection, s.view_H_texels)
        if level < 0 or sample(pyramid, level, 0.0, 0.0, PATCH_TEXELS, s) < 0.8 * TEXELS:
            continue
        template, filled[seed] = seeds.templates[seed].reshape(-1), True
        for k in range(TEXELS):
            template[k] = np.int8(s.values[k])
    return filled


@kernel
def _confirm(
    pyramids: np.ndarray,
    stretches: np.ndarray,
    matrix: np.ndarray,
    poses: np.ndarray,
    keyframe: int,
    seeds: Patches,
    settings: PatchSettings,
) -> np.ndarray:
    """Filters each seed's depth over the neighbouring keyframes. Returns which held."""
    s, tries, rows = new_scratch(), np.zeros(len(settings.neighbours), MATCH), np.empty((2, 7))
    confirmed = np.zeros(len(seeds.points_m), np.bool_)
    point_m, offset_m = np.empty(3), np.empty(3)
    projections = [matrix @ poses[min(max(keyframe + step, 0), len(poses) - 1)] for step in settings.neighbours]
    for seed in range(len(confirmed)):
        for j in range(3):
            point_m[j] = offset_m[j] = seeds.points_m[seed, j]
            for i in range(3):
                offset_m[j] += poses[keyframe, i, j] * poses[keyframe, i, 3]
        information, hits, misses, strength = settings.guessed_depth_sigma**-2, 0, 0, 0.0
        for k in range(len(settings.neighbours)):
            other, found = keyframe + settings.neighbours[k], tries[k]
            if not 0 <= other < len(poses) or stretches[other] != stretches[keyframe] or misses > hits + 1:
                continue
            if not match(pyramids[other], seeds, seed, projections[k], 2, s, found):
                misses += found["visible"] and hits < settings.min_confirmations
                continue
            chi2 = linearize(matrix, poses[other], point_m, found, 0.25, rows)
            a, b = 0.0, 0.0
            for i in range(3):
                for j in range(3):
                    a += rows[0, i] * poses[other, i, j] * offset_m[j]
                    b += rows[1, i] * poses[other, i, j] * offset_m[j]
            pull, total = a * rows[0, 6] + b * rows[1, 6], information + a * a + b * b
            if chi2 - pull * pull / total > 9:
                misses += 1
                continue
            information, hits, strength = total, hits + 1, strength + found["correlation"] ** 2
            growth = min(max(pull / total, -0.3), 0.3)
            for j in range(3):
                point_m[j] += growth * offset_m[j]
                offset_m[j] *= 1 + growth
                seeds.points_m[seed, j] = point_m[j]
                seeds.axes_m[seed, 0, j] *= 1 + growth
                seeds.axes_m[seed, 1, j] *= 1 + growth
        confirmed[seed] = (
            hits >= settings.min_confirmations and misses < hits and information > settings.max_depth_sigma**-2
        )
        seeds.qualities[seed] = strength / (hits + misses + 2)
    return confirmed
