"""How far a map's shape may be off, measured without any truth. A similarity of the whole map does not count."""

import numpy as np
from scipy.ndimage import median_filter

from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.anchoring import fit_to_poses
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.settings import SHAPE


def shape_sigmas(reconstruction: Reconstruction) -> np.ndarray:
    """(2,): the keyframes' deviation on one axis of a position and of a rotation.

    Each half of the landmarks is adjusted alone. Where the halves disagree, the map may be bent or may have drifted in
    scale. Unlike the normal equations, this also counts the error that all observations of one patch share.
    """
    random, variances, depth_m = np.random.default_rng(0), [], reconstruction.depth_m
    splits = int(np.clip(SHAPE.observations / len(reconstruction.observations.keyframes), 1, SHAPE.splits))
    for _ in range(splits):
        half = random.random(len(reconstruction.map)) < 0.5
        one, other = (
            adjust(reconstruction.with_landmarks(kept), SHAPE.slacks_px).reconstruction.keyframes.poses
            for kept in (half, ~half)
        )
        variances.append(departure_variances(one, other, depth_m))
    # The difference has four times the variance of the whole map.
    return np.sqrt((1 + SHAPE.bias_factor**2 / _visits(reconstruction)) * np.mean(variances, axis=0) / 4)


def _visits(reconstruction: Reconstruction) -> float:
    """How often the camera came to the wall that it observes. The mean is harmonic, so that the least known counts."""
    seen, travel = reconstruction.observations, reconstruction.keyframes.poses.strides(reconstruction.depth_m)
    order = np.argsort(seen.landmarks, kind="stable")
    landmarks, along = seen.landmarks[order], np.append(0, np.cumsum(travel))[seen.keyframes[order]]
    begins = np.append(True, (np.diff(landmarks) != 0) | (np.diff(along) > SHAPE.visit_gap))
    return float(1 / np.mean(1 / np.bincount(landmarks, begins)[landmarks]))


def departure_variances(one: Poses, other: Poses, depth_m: float) -> np.ndarray:
    """(2,), on one axis, once a similarity has brought them together.

    What changes from one keyframe to the next is that frame's own noise, and no fault of the map.
    """
    moved = fit_to_poses(one, other, depth_m)[0].poses(one)
    departures = np.hstack([other.positions_m - moved.positions_m, (other @ moved.inverse()).steps[:, 3:]])
    return np.square(lengths(median_filter(departures, (SHAPE.smoothing_keyframes, 1)))).mean(axis=0) / 3
