"""From a frame's features to rough poses: find like entries, gather those that agree, and solve PnP."""

from typing import NamedTuple

import numpy as np
import poselib

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.place_entries import Entries, in_world, likeness
from capsule_pose_ros.vision.features import Features

UNIT_CAMERA = {"model": "SIMPLE_PINHOLE", "width": 1, "height": 1, "params": [1.0, 0.0, 0.0]}


class PlaceMatchSettings(NamedTuple):
    """Which matches make a pose. They may be lax, since the alignment checks each pose."""

    # Each feature is matched with so many entries, if they are this alike.
    neighbours: int = 3
    min_likeness: float = 0.6
    # One match gives a pose, as if the feature were seen from where its keyframe saw it. Two agree if those poses are
    # turned by less than this, and if each puts the other's point within these shares of the depth and of their span.
    max_turn_rad: float = float(np.radians(65.0))
    depth_slack: float = 0.2
    span_slack: float = 0.5
    # Any three features fit a pose, so more must agree with it, each within this angle.
    min_features: int = 5
    max_error_rad: float = 0.03
    # A second place is a rival when it explains this share of as many features as the first.
    rival_share: float = 0.5
    # So many groups of matches are tried.
    groups: int = 3


PLACE_MATCHING = PlaceMatchSettings()
RANSAC = {
    "max_iterations": 100,
    "min_iterations": 8,
    "success_prob": 0.98,
    "dyn_num_trials_mult": 1.5,
    "max_reproj_error": PLACE_MATCHING.max_error_rad,
}
REFINEMENT = {"max_iterations": 3, "loss_scale": PLACE_MATCHING.max_error_rad / 2}


class Place(NamedTuple):
    """`rows` are the landmarks beside the features that bear the pose out."""

    camera_T_world: Pose
    rows: np.ndarray


def find_places(
    features: Features, entries: Entries, starts: np.ndarray, landmarks: Map, probes: int, wanted: np.ndarray | None
) -> list[Place]:
    """Each feature is sought under its `probes` nearest words. `starts` gives each word's first entry."""
    owners, chosen = _nearest(features.descriptors, features.word_scores, entries.descriptors, starts, probes)
    rows, frames_m = in_world(entries, chosen, landmarks.patches, landmarks.ids)
    agree = _agreement(features, owners, frames_m)
    is_free = (rows >= 0) if wanted is None else (rows >= 0) & wanted[rows]
    places: list[Place] = []
    needed, matrix = PLACE_MATCHING.min_features, np.zeros((3, 4))
    for _ in range(PLACE_MATCHING.groups):
        _take_explained(matrix, features.rays, owners, frames_m, is_free)
        group = _take_group(agree, owners, is_free)
        if len(group) < needed or len(places) == 2:
            break
        rays = features.rays[owners[group]]
        slopes = rays[:, :2] / rays[:, 2:]
        pose, report = poselib.estimate_absolute_pose(slopes, frames_m[group, 0], UNIT_CAMERA, RANSAC, REFINEMENT)
        if report["num_inliers"] >= needed and np.isfinite(pose.Rt).all():
            matrix = np.ascontiguousarray(pose.Rt)
            places.append(Place(Pose.from_matrix(matrix), rows[group[report["inliers"]]]))
            needed = max(needed, int(PLACE_MATCHING.rival_share * report["num_inliers"]))
    return sorted(places, key=lambda place: -len(place.rows))


@kernel
def _nearest(
    descriptors: np.ndarray, word_scores: np.ndarray, known: np.ndarray, starts: np.ndarray, probes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a feature and an entry, feature by feature and the likest first."""
    count, neighbours = 0, PLACE_MATCHING.neighbours
    owners, chosen = np.empty((2, len(descriptors) * neighbours), np.int64)
    words, nearness = np.empty(probes, np.int64), np.empty(probes, np.float32)
    rows, scores = np.empty(neighbours, np.int64), np.empty(neighbours, np.float32)
    for feature in range(len(descriptors)):
        words[:], nearness[:], rows[:] = 0, -2, -1
        scores[:], descriptor = PLACE_MATCHING.min_likeness * DESCRIPTOR_LENGTH**2, descriptors[feature]
        for word in range(word_scores.shape[1]):
            if word_scores[feature, word] > nearness[probes - 1]:
                _insert(words, nearness, word, word_scores[feature, word])
        for near in words:
            for row in range(np.uint64(starts[near]), np.uint64(starts[near + 1])):
                score = np.float32(likeness(known, row, descriptor))
                if score > scores[neighbours - 1]:
                    _insert(rows, scores, np.int64(row), score)  # type: ignore[arg-type]
        for likest in rows:
            if likest >= 0:
                owners[count], chosen[count], count = feature, likest, count + 1
    return owners[:count], chosen[:count]


@kernel
def _insert(items: np.ndarray, scores: np.ndarray, item: int, score: float) -> None:
    """Into a list that is sorted by falling score, whose last item drops out."""
    k = len(items) - 1
    while k and scores[k - 1] < score:
        items[k], scores[k], k = items[k - 1], scores[k - 1], k - 1
    items[k], scores[k] = item, score


@kernel
def _agreement(features: Features, owners: np.ndarray, frames_m: np.ndarray) -> np.ndarray:
    """For each two matches, whether they could come from one pose."""
    count, f32, tuned = len(owners), np.float32, PLACE_MATCHING
    turns, seen = np.empty((9, count), np.float32), np.empty((3, 3))
    world_m, camera_m, ranges_m = np.empty((3, count), f32), np.empty((3, count), f32), np.empty(count, f32)
    for i in range(count):
        own, known = owners[i], frames_m[i]
        radius_m = np.sqrt(known[1, 0] ** 2 + known[1, 1] ** 2 + known[1, 2] ** 2) + 1e-30
        radius = np.sqrt(features.axes[own, 0, 0] ** 2 + features.axes[own, 0, 1] ** 2 + features.axes[own, 0, 2] ** 2)
        cosine, sine = features.directions[own, 0] / radius, features.directions[own, 1] / radius
        for j in range(3):
            seen[0, j] = cosine * features.axes[own, 1, j] - sine * features.axes[own, 0, j]
            seen[1, j] = cosine * features.axes[own, 0, j] + sine * features.axes[own, 1, j]
            seen[2, j] = features.rays[own, j]
            world_m[j, i], camera_m[j, i] = known[0, j] - frames_m[0, 0, j], seen[2, j] * radius_m / radius
        ranges_m[i] = radius_m / radius
        for k in range(3):
            third = (known[2, k - 2] * known[1, k - 1] - known[2, k - 1] * known[1, k - 2]) / radius_m
            for j in range(3):
                turns[3 * j + k, i] = (
                    seen[0, j] * third + seen[1, j] * known[1, k] + seen[2, j] * known[2, k]
                ) / radius_m
    agree, least_trace = np.empty((count, count), np.bool_), f32(1 + 2 * np.cos(tuned.max_turn_rad))
    traces = np.empty(count, np.float32)
    for i in range(count):
        traces[:] = 0
        for k in range(9):
            entry, row = turns[k, i], turns[k]
            for other in range(count):
                traces[other] += entry * row[other]
        for other in range(i + 1):
            is_close = traces[other] > least_trace
            if is_close:
                miss, span = f32(0), f32(0)
                for j in range(3):
                    step = camera_m[j, other] - camera_m[j, i]
                    span += (world_m[j, other] - world_m[j, i]) ** 2
                    for k in range(3):
                        turn = f32(0.5) * (turns[3 * j + k, i] + turns[3 * j + k, other])
                        step -= turn * (world_m[k, other] - world_m[k, i])
                    miss += step * step
                is_close = miss < tuned.depth_slack**2 * ranges_m[i] * ranges_m[other] + tuned.span_slack**2 * span
            agree[i, other] = agree[other, i] = is_close
    return agree


@kernel
def _take_group(agree: np.ndarray, owners: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """The free match that most others agree with, and those others: one for each feature. They are then not free."""
    count, best, most = len(owners), 0, 0
    for i in range(count):
        votes, row = np.int32(0), agree[i]
        for other in range(count):
            votes = np.int32(votes + (row[other] & is_free[other]))
        if is_free[i] and votes > most:
            best, most = i, int(votes)
    group, size = np.empty(count, np.int64), 0
    for other in range(count if most else 0):
        if agree[best, other] and is_free[other]:
            is_free[other] = False
            if not size or owners[group[size - 1]] != owners[other]:
                group[size], size = other, size + 1
    return group[:size]


@kernel
def _take_explained(
    camera_T_world: np.ndarray, rays: np.ndarray, owners: np.ndarray, frames_m: np.ndarray, is_free: np.ndarray
) -> None:
    """Matches that fit the pose even roughly speak for no other place."""
    for i in range(len(owners)):
        along, square = 0.0, 0.0
        for j in range(3):
            point_m = camera_T_world[j, 3]
            for k in range(3):
                point_m += camera_T_world[j, k] * frames_m[i, 0, k]
            along, square = along + point_m * rays[owners[i], j], square + point_m * point_m
        is_free[i] &= along <= np.cos(4 * PLACE_MATCHING.max_error_rad) * np.sqrt(square)
