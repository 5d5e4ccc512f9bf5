"""Tells a wall that moves from given poses that are off. Either makes the images disagree with those poses."""

import numpy as np

from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.settings import SOFTNESS
from capsule_pose_ros.tracking.alignment import ALIGNMENT, MIDDLE
from capsule_pose_ros.tracking.nonrigid import THOROUGH, fit_nonrigid
from capsule_pose_ros.tracking.wall_fit import WALL_FIT
from capsule_pose_ros.vision.resection import resect


def wall_explains(reconstruction: Reconstruction, given: PosePriors) -> bool:
    """Whether the wall moves, and by enough to explain how some keyframes miss the full poses `given`.

    Its observations must include the outliers.
    """
    matrix, depth_m, poses = reconstruction.view.matrix, reconstruction.depth_m, reconstruction.keyframes.poses
    strides, fits = ALIGNMENT.stride * np.repeat([depth_m, 1.0], 3), {}
    for row in range(0, len(given), len(given) // SOFTNESS.keyframes + 1):
        seen = reconstruction.observations.of_keyframe(keyframe := int(given.keyframes[row]))
        seen = seen.select(np.flatnonzero(seen.cameras == 0)[:: len(seen.cameras) // SOFTNESS.matches + 1])
        if len(points_m := reconstruction.map.points_m[seen.landmarks]) >= ALIGNMENT.min_agreeing:
            pose, chi2 = resect(
                matrix, poses.pose(keyframe).inverse(), points_m, seen.matches, MIDDLE.slacks_px, strides
            )
            fits[row] = fit_nonrigid(matrix, pose, points_m, seen.matches, chi2, depth_m, 0.0, THOROUGH)
    if not fits:
        return False
    misses = (Poses.of(fit.camera_T_world for fit in fits.values()) @ given.poses.select(np.array(list(fits)))).steps
    doubts = np.sqrt([fit.covariance.diagonal().reshape(2, 3).sum(axis=1) for fit in fits.values()])
    size_m = np.quantile([fit.size_m for fit in fits.values()], SOFTNESS.quantile)
    explained = np.median(lengths(misses), axis=0) < SOFTNESS.doubts * np.quantile(doubts, SOFTNESS.quantile, axis=0)
    return bool(size_m > WALL_FIT.soft_share * depth_m and explained.all())
