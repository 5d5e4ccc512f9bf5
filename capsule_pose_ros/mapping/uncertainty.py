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

    The nearer and the farther half of the landmarks are each adjusted alone. Where they disagree, the map may be bent
    or may have drifted in scale. Unlike the normal equations or random halves, this counts errors that many patches
    share: the moving light, blur and turbid fluid displace near and far patches differently.
    """
    is_near = _nearer_half(reconstruction)
    near, far = (
        adjust(reconstruction.with_landmarks(kept), SHAPE.slacks_px).reconstruction.keyframes.poses
        for kept in (is_near, ~is_near)
    )
    # The difference has four times the variance of the whole map.
    variances = departure_variances(near, far, reconstruction.depth_m) / 4
    return np.sqrt((1 + SHAPE.bias_factor**2 / _visits(reconstruction)) * variances)


def _nearer_half(reconstruction: Reconstruction) -> np.ndarray:
    """A mask of the landmarks. Each is compared with the others in its keyframes, so that those keep some of both."""
    seen, ranges_m = reconstruction.observations, np.linalg.norm(reconstruction.observed_m(), axis=1)

    def means(groups: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
        return np.bincount(groups, values, count) / np.bincount(groups, minlength=count).clip(min=1)

    shares = means(seen.landmarks, ranges_m / means(seen.keyframes, ranges_m)[seen.keyframes], len(reconstruction.map))
    return shares < np.median(shares)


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
