"""The entries of a place index: each is a feature as a keyframe saw it, tied to the landmark beside it.

An entry's `frame` holds three vectors: from the landmark to the feature, the feature's direction, and its line of
sight, the last two as long as its radius. They are stored in the landmark's own axes, so they move with the map.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH, DESCRIPTOR_SIZE
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.runtime.kernel import kernel, kernel_part
from capsule_pose_ros.vision.features import Features
from capsule_pose_ros.vision.patches import Patches

# A frame is stored in whole numbers, of which a landmark's texel has so many.
STEPS_PER_TEXEL = 32


class EntrySettings(NamedTuple):
    """Lengths are shares of a feature's radius."""

    # A feature takes its depth from a landmark that is seen this near, and departs from it by no more than this share.
    max_anchor_offset: float = 0.7
    max_depth_change: float = 0.2
    # Two entries are merged if they are this alike and this close.
    twin_likeness: float = 0.62
    twin_offset: float = 0.3
    # A merged descriptor is the running mean of so many.
    averaged: int = 8
    # Where there are too many entries, those within a cube of this side compete.
    cube: float = 2.0


ENTRIES = EntrySettings()


class Entries(NamedTuple):
    """The columns of `PlaceArrays`, which says what they hold."""

    words: np.ndarray
    descriptors: np.ndarray
    landmark_ids: np.ndarray
    frames: np.ndarray
    counts: np.ndarray

    @staticmethod
    def empty() -> "Entries":
        columns = ((), np.int16), ((DESCRIPTOR_SIZE,), np.int8), ((), np.int64), ((3, 3), np.int16), ((), np.int32)
        return Entries(*(np.zeros((0, *shape), dtype) for shape, dtype in columns))

    def select(self, rows: np.ndarray) -> "Entries":
        return Entries(*(column.take(rows, axis=0) for column in self))


def new_entries(features: Features, world_T_camera: Pose, landmarks: Map, rows: np.ndarray) -> Entries:
    """For the features of a frame that observes those rows of the map."""
    if not len(rows):
        return Entries.empty()
    patches, turn = landmarks.patches, world_T_camera.rotation.T
    rays, arms_m = features.rays @ turn, patches.points_m[rows] - world_T_camera.position_m
    nearest = (rays.astype(np.float32) @ unit(arms_m).T.astype(np.float32)).argmax(axis=1)
    rows, arms_m, radii = rows[nearest], arms_m[nearest], np.linalg.norm(features.axes[:, 0], axis=1)
    normals, ranges_m = np.cross(*patches.axes_m[rows].swapaxes(0, 1).astype(float)), np.linalg.norm(arms_m, axis=1)
    ratios = (normals * arms_m).sum(axis=1) / ((normals * rays).sum(axis=1) * ranges_m + 1e-30)
    distances_m = ranges_m * ratios.clip(1 - ENTRIES.max_depth_change, 1 + ENTRIES.max_depth_change)
    directions = np.einsum("ni,nij->nj", features.directions, features.axes) @ turn
    frames_m = np.stack([rays, directions, rays * radii[:, None]], axis=1) * distances_m[:, None, None]
    frames_m[:, 0] -= arms_m
    axes_m = _own_axes(patches, rows)
    frames = (frames_m @ axes_m.swapaxes(1, 2) / np.square(axes_m[:, :1]).sum(axis=2, keepdims=True)).round()
    is_near = np.linalg.norm(unit(arms_m) - rays, axis=1) < ENTRIES.max_anchor_offset * radii
    kept = np.flatnonzero(is_near & (np.abs(frames) < 2**15).all(axis=(1, 2)) & frames[:, 1:].any(axis=2).all(axis=1))
    words, frames = features.word_scores.argmax(axis=1)[kept].astype(np.int16), frames[kept].astype(np.int16)
    return Entries(words, features.descriptors[kept], landmarks.ids[rows[kept]], frames, np.ones(len(kept), np.int32))


def by_word(*parts: Entries) -> tuple[Entries, np.ndarray]:
    """All of them, sorted by word, and which are not from the first part."""
    joined = Entries(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(joined.words, kind="stable")
    return joined.select(order), order >= len(parts[0].words)


def merged(landmarks: Map, known: Entries, *new: Entries) -> Entries:
    """A new entry that repeats another only adds to its count and its mean descriptor."""
    entries, is_new = by_word(known, *new)
    _merge_twins(entries, is_new, landmarks.patches, landmarks.ids)
    return entries.select(np.flatnonzero(entries.counts))


def thinned(entries: Entries, landmarks: Map, limit: int) -> Entries:
    """Without those whose landmark is gone. Beyond the limit, the least repeated of the most crowded places go."""
    rows, frames_m = in_world(entries, np.arange(len(entries.words)), landmarks.patches, landmarks.ids)
    kept = np.flatnonzero(rows >= 0)
    if len(kept) > limit:
        kept = kept[np.argsort(-entries.counts[kept], kind="stable")]
        octaves = np.log2(np.linalg.norm(frames_m[kept, 1], axis=1, keepdims=True)).round()
        cubes = np.hstack([octaves, frames_m[kept, 0] / (ENTRIES.cube * 2**octaves) // 1]).astype(np.int64)
        keys = cubes @ 2 ** np.arange(0, 64, 16)
        order = np.argsort(keys, kind="stable")
        ranks = np.arange(len(kept)) - np.searchsorted(keys[order], keys[order])
        kept = np.sort(kept[order[np.lexsort((order, ranks))[:limit]]])
    return entries.select(kept)


@kernel_part
def likeness(descriptors: np.ndarray, row: int, other: np.ndarray) -> int:
    """`DESCRIPTOR_LENGTH` squared, times their cosine."""
    total = np.int32(0)
    # A loop of fixed length would be unrolled, and then not vectorize.
    for k in range(len(other)):
        total = np.int32(total + np.int32(descriptors[row, k]) * np.int32(other[k]))
    return total  # type: ignore[return-value]


@kernel
def in_world(entries: Entries, chosen: np.ndarray, patches: Patches, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the chosen entries: their landmark's row or -1, and the point, direction and sight (n, 3, 3) in the world."""
    rows, frames_m, axes_m = np.empty(len(chosen), np.int64), np.zeros((len(chosen), 3, 3)), np.empty((3, 3))
    for i in range(len(chosen)):
        rows[i] = place_entry(entries, chosen[i], patches, ids, axes_m, frames_m[i])
    return rows, frames_m


@kernel_part
def place_entry(
    entries: Entries, entry: int, patches: Patches, ids: np.ndarray, axes_m: np.ndarray, frame_m: np.ndarray
) -> int:
    """Gives the row of the entry's landmark or -1, and fills in `frame_m` as `in_world` does. `axes_m` is scratch."""
    row = int(np.searchsorted(ids, entries.landmark_ids[entry]))
    if row == len(ids) or ids[row] != entries.landmark_ids[entry]:
        return -1
    _fill_axes(patches, row, axes_m)
    for i in range(3):
        for j in range(3):
            frame_m[i, j] = patches.points_m[row, j] if i == 0 else 0.0
            for k in range(3):
                frame_m[i, j] += entries.frames[entry, i, k] * axes_m[k, j]
    return row


@kernel
def _own_axes(patches: Patches, rows: np.ndarray) -> np.ndarray:
    axes_m = np.empty((len(rows), 3, 3))
    for i in range(len(rows)):
        _fill_axes(patches, rows[i], axes_m[i])
    return axes_m


@kernel_part
def _fill_axes(patches: Patches, row: int, axes_m: np.ndarray) -> None:
    """Square to each other, and a step long. The last is the line of sight, so a new tilt of the patch changes none."""
    sight, across = patches.sights[row], patches.axes_m[row, 0]
    along = sight[0] * across[0] + sight[1] * across[1] + sight[2] * across[2]
    for j in range(3):
        axes_m[0, j] = (across[j] - along * sight[j]) / STEPS_PER_TEXEL
    step_m = np.sqrt(axes_m[0, 0] ** 2 + axes_m[0, 1] ** 2 + axes_m[0, 2] ** 2)
    for j in range(3):
        axes_m[1, j] = sight[j - 2] * axes_m[0, j - 1] - sight[j - 1] * axes_m[0, j - 2]
        axes_m[2, j] = sight[j] * step_m


@kernel
def _merge_twins(entries: Entries, is_new: np.ndarray, patches: Patches, ids: np.ndarray) -> None:
    """In place. An entry that was merged into another gets the count 0."""
    words, descriptors, _, _, counts = entries
    axes_m, own, other, mean = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3)), np.empty(DESCRIPTOR_SIZE)
    kept, count = np.empty(len(words), np.int64), 0
    for entry in range(len(words)):
        if count and words[kept[0]] != words[entry]:
            count = 0
        descriptor = descriptors[entry]
        for k in range(count if is_new[entry] and place_entry(entries, entry, patches, ids, axes_m, own) >= 0 else 0):
            twin = kept[k]
            if likeness(descriptors, twin, descriptor) < ENTRIES.twin_likeness * DESCRIPTOR_LENGTH**2:
                continue
            if place_entry(entries, twin, patches, ids, axes_m, other) < 0:
                continue
            apart, radius, length = 0.0, 0.0, 1e-9
            for j in range(3):
                apart, radius = apart + (own[0, j] - other[0, j]) ** 2, radius + own[1, j] ** 2
            if apart < ENTRIES.twin_offset**2 * radius:
                for j in range(DESCRIPTOR_SIZE):
                    mean[j] = min(counts[twin], ENTRIES.averaged) * descriptors[twin, j] + descriptor[j]
                    length += mean[j] ** 2
                for j in range(DESCRIPTOR_SIZE):
                    descriptors[twin, j] = min(max(round(mean[j] * DESCRIPTOR_LENGTH / np.sqrt(length)), -127), 127)
                counts[twin], counts[entry] = counts[twin] + counts[entry], 0
                break
        if counts[entry]:
            kept[count], count = entry, count + 1
