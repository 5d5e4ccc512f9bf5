"""Corners followed from frame to frame: the first rough depth, before there is a map to match."""

import math

import cv2
import numpy as np

from capsule_pose_ros.core.pose import eyes_m, unit
from capsule_pose_ros.formats.progress import in_parallel
from capsule_pose_ros.localization.matching import XX, YY, X, Y
from capsule_pose_ros.localization.view import pixel_rays
from capsule_pose_ros.mapping.corners import SPACING_PX, find_corners, follow, trackable
from capsule_pose_ros.mapping.footage import Footage, Sightings

CORNERS = 120
# Tracks drift, and more so the longer they are.
TRACK_SIGMA_PX = 0.5
MAX_TRACK_FRAMES = 30
MIN_TRACK_FRAMES = 4
BATCH_FRAMES = 300


def track_corners(footage: Footage) -> tuple[np.ndarray, Sightings]:
    """The tracked points (n, 3), triangulated with the given poses, and where each was seen."""
    batches = in_parallel(
        lambda batch: _track_batch(footage, batch), math.ceil(len(footage) / BATCH_FRAMES), "Following corners"
    )
    sightings = Sightings.gather(frame for batch in batches for frame in batch)
    _, numbers, lengths = np.unique(sightings.points, return_inverse=True, return_counts=True)
    sightings = sightings._replace(points=numbers).of_points(lengths >= MIN_TRACK_FRAMES)
    return _triangulate(footage, sightings), sightings


def _track_batch(footage: Footage, batch: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A track's id is the frame in which it began, times `CORNERS`, plus a count."""
    matrix, seen = footage.view.matrix, []
    ids, pixels, before = np.zeros(0, np.int64), np.zeros((0, 2), np.float32), None
    for frame in range(batch * BATCH_FRAMES, min((batch + 1) * BATCH_FRAMES, len(footage))):
        image, mask = trackable(footage.details[frame])
        if before is not None:
            turn = footage.labels[frame, :, :3] @ footage.labels[frame - 1, :, :3].T
            pixels, found = follow(before, image, matrix @ turn @ np.linalg.inv(matrix), pixels)
            found &= frame - ids // CORNERS < MAX_TRACK_FRAMES
            found &= footage.stretches[frame] == footage.stretches[frame - 1]
            found[found] = mask[pixels[found, 1].astype(int), pixels[found, 0].astype(int)] > 0
            ids, pixels = ids[found], pixels[found]
        if len(ids) < 0.8 * CORNERS:
            for x, y in pixels.astype(int).tolist():
                cv2.circle(mask, (x, y), SPACING_PX, (0,), -1)
            corners = find_corners(image, mask, CORNERS - len(ids))
            ids, pixels = np.append(ids, frame * CORNERS + np.arange(len(corners))), np.vstack([pixels, corners])
        matches = np.zeros((len(ids), 7))
        matches[:, [X, Y]], matches[:, [XX, YY]] = pixels, TRACK_SIGMA_PX**-2
        seen.append((ids, matches))
        before = image
    return seen


def _triangulate(footage: Footage, sightings: Sightings) -> np.ndarray:
    """Solves for inverse depth along each track's first ray, which stays sound where there is little parallax."""
    frames, points, matches = sightings
    if not len(points):
        return np.zeros((0, 3))
    rays = unit(np.einsum("nji,nj->ni", footage.labels[frames, :, :3], pixel_rays(footage.view, matches[:, [X, Y]])))
    eyes = eyes_m(footage.labels)[frames]
    first = np.unique(points, return_index=True)[1]
    baseline, parallax = np.cross(rays, eyes - eyes[first][points]), np.cross(rays, rays[first][points])
    nearness = np.bincount(points, (baseline * parallax).sum(1)) / (np.bincount(points, (baseline**2).sum(1)) + 1e-18)
    usual = np.median(np.abs(nearness)) + 1e-9
    nearness = np.where((nearness > usual / 8) & (nearness < usual * 8), nearness, usual)
    return eyes[first] + rays[first] / nearness[:, None]
