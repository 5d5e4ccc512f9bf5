"""Maps a wall that contracts, from the places and moments in which it rests.

The wall rests where nearly all patches around are found just where the map puts them. The crest of a contraction stands
still for a moment too, and gives landmarks of its own. A contraction only comes inwards, so those float in front of the
resting wall, and other keyframes see through them.
"""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.bundle import adjust, observed_chi2
from capsule_pose_ros.mapping.mapper import falling_slacks_px, finished_round, observe, rated_landmarks
from capsule_pose_ros.mapping.seeding import add_patches
from capsule_pose_ros.mapping.settings import REST, ROUNDS
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.runtime.progress import in_parallel
from capsule_pose_ros.vision.resection import OUTLIERS

Tried = tuple[np.ndarray, ...]


def refine_at_rest(reconstruction: Reconstruction, pyramids: np.ndarray, number: int) -> Reconstruction:
    """One more round, of those that `RestSettings` names. Only observations of resting wall are kept."""
    is_last, radius, landmarks = number >= REST.seeding_rounds, ROUNDS.search_radii[-1], reconstruction.map
    if not is_last:
        anchors_m = dict.fromkeys(range(number, len(pyramids), REST.seeding_rounds), landmarks.points_m[:0])
        view, keyframes = reconstruction.view, reconstruction.keyframes
        landmarks = add_patches(view, keyframes, pyramids, landmarks, anchors_m, REST.patches)
    seeded = replace(reconstruction, map=landmarks)
    as_read, found, tried = observe(seeded, pyramids, radius, cells_px=REST.patches.cells_px, grazing=True)
    adjusted = adjust(replace(seeded, observations=as_read), falling_slacks_px(radius))
    for _ in range(REST.passes):
        whole = replace(adjusted.reconstruction, observations=as_read)
        tries, rows = at_rest(whole, tried)
        adjusted = adjust(replace(whole, observations=as_read.select(rows)), falling_slacks_px(radius)[1:])
    rows = rows[adjusted.chi2 < OUTLIERS.inlier_chi2]
    inliers = replace(adjusted.reconstruction, observations=as_read.select(rows))
    hits = np.bincount(inliers.observations.landmarks, minlength=len(tries))
    is_sound = seen_through(inliers, tried) <= REST.max_seen_through * hits
    is_sound &= adjusted.depth_sigmas < (REST if is_last else REST.patches).max_depth_sigma
    is_sound &= hits >= (REST if is_last else ROUNDS).min_found_share * tries
    return finished_round(*rated_landmarks(inliers, tries, is_sound), found.select(rows), pyramids)


def at_rest(reconstruction: Reconstruction, tried: Tried) -> tuple[np.ndarray, np.ndarray]:
    """How often each landmark was tried on resting wall, and the rows of the observations that lie on it.

    `tried` has each keyframe's landmarks, among which its observations come in the same order.
    """
    seen, count = reconstruction.observations, len(reconstruction.map)
    starts, landmarks = np.cumsum([0, *map(len, tried)]), np.concatenate(tried)
    keyframes = np.arange(len(tried)).repeat(np.diff(starts))
    is_found = np.isin(keyframes * count + landmarks, seen.keyframes * count + seen.landmarks, assume_unique=True)
    scores, points_m = np.zeros(len(landmarks), np.float32), reconstruction.map.points_m[landmarks]
    scores[is_found] = np.exp(-observed_chi2(reconstruction) / REST.fading_chi2)
    eyes_m = reconstruction.keyframes.poses.positions_m

    def around(keyframe: int) -> np.ndarray:
        own_m = points_m[starts[keyframe] : starts[keyframe + 1]]
        near = slice(starts[max(keyframe - 1, 0)], starts[min(keyframe + 2, len(tried))])
        reaches_m = REST.reach * np.linalg.norm(own_m - eyes_m[keyframe], axis=1)
        return _local_means(own_m, reaches_m, points_m[near].T.copy(), scores[near])

    means = np.concatenate(in_parallel(around, len(tried), "Finding the resting wall"))
    rests = means > REST.resting_share * np.quantile(means[is_found], REST.clear_quantile)
    return np.bincount(landmarks[rests], minlength=count), np.flatnonzero(rests[is_found])


def seen_through(reconstruction: Reconstruction, tried: Tried) -> np.ndarray:
    """For each landmark, the number of keyframes that `tried` it and observe the wall behind it instead."""
    patches, eyes_m = reconstruction.map.patches, reconstruction.keyframes.poses.positions_m.astype(np.float32)
    normals = unit(np.cross(patches.axes_m[:, 0], patches.axes_m[:, 1]))

    def floating(keyframe: int) -> np.ndarray:
        found = reconstruction.observations.of_keyframe(keyframe).landmarks
        missed = np.setdiff1d(tried[keyframe], found, assume_unique=True)
        missed_m, found_m = (patches.points_m[rows] - eyes_m[keyframe] for rows in (missed, found))
        total, behind = _witnesses(missed_m, normals[missed], found_m.T.copy(), REST.behind_rad, REST.behind_margin)
        return missed[(total > REST.min_witnesses) & (behind > REST.behind_share * total)]

    rows = np.concatenate(in_parallel(floating, len(tried), "Finding floating patches"))
    return np.bincount(rows, minlength=len(normals))


@kernel
def _local_means(points_m: np.ndarray, reaches_m: np.ndarray, others_m: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the values at `others_m` (3, m), weighted by nearness. A zero at each point holds back a mean of few."""
    f32, means = np.float32, np.empty(len(points_m), np.float32)
    for k, (x, y, z) in enumerate(points_m):
        scale, total, weights = f32(reaches_m[k] ** -2), f32(0), f32(1)
        for n in range(len(values)):
            apart = (others_m[0, n] - x) ** 2 + (others_m[1, n] - y) ** 2 + (others_m[2, n] - z) ** 2
            weight = max(f32(1) - scale * apart, f32(0))
            total, weights = total + weight * values[n], weights + weight
        means[k] = total / weights
    return means


@kernel
def _witnesses(
    points_m: np.ndarray, normals: np.ndarray, others_m: np.ndarray, reach_rad: float, margin: float
) -> np.ndarray:
    """(2, n): the summed weights of the `others_m` (3, m) seen beside each point, and of those behind its plane.

    All are relative to the camera, and the normals point away from it.
    """
    f32, sums = np.float32, np.empty((2, len(points_m)), np.float32)
    nearness, scale = f32(1) / np.sqrt((others_m * others_m).sum(axis=0)), f32(2 / reach_rad**2)
    for k, (x, y, z) in enumerate(points_m):
        (a, b, c), range_m = normals[k], np.sqrt(x * x + y * y + z * z)
        limit_m, own, total, behind = a * x + b * y + c * z + f32(margin) * range_m, f32(1) / range_m, f32(0), f32(0)
        for n in range(len(nearness)):
            u, v, w = others_m[0, n], others_m[1, n], others_m[2, n]
            cosine = (x * u + y * v + z * w) * own * nearness[n]
            weight = max(f32(1) - scale * (f32(1) - cosine), f32(0))
            total, behind = total + weight, behind + weight * f32(a * u + b * v + c * w > limit_m)
        sums[0, k], sums[1, k] = total, behind
    return sums
