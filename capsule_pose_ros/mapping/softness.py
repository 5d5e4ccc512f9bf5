"""Tells a wall that moves from given poses that are off. Either makes the images disagree with those poses."""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.metrics import lengths
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.mapper import observe
from capsule_pose_ros.mapping.settings import SOFTNESS
from capsule_pose_ros.tracking.alignment import ALIGNMENT, MIDDLE
from capsule_pose_ros.tracking.field_fit import FieldFit
from capsule_pose_ros.tracking.nonrigid import THOROUGH, fit_nonrigid
from capsule_pose_ros.tracking.wall_fit import WALL_FIT, is_soft
from capsule_pose_ros.vision.resection import resect


def sampled(reconstruction: Reconstruction, pyramids: np.ndarray) -> Reconstruction:
    """With all that a wide search finds in some keyframes, whether it fits or not."""
    found = observe(reconstruction, pyramids, SOFTNESS.radius, chosen=_some_keyframes(reconstruction))[0]
    return replace(reconstruction, observations=found)


def wall_moves(sample: Reconstruction, quantile: float = SOFTNESS.quantile) -> bool:
    """Whether it does so in the views from that quantile up. The observations must include the outliers."""
    sizes_m = [fit.size_m for fit in _wall_fits(sample).values()]
    return bool(sizes_m and is_soft(float(np.quantile(sizes_m, quantile)) / SOFTNESS.shown_share, sample.depth_m))


def wall_explains(sample: Reconstruction, given: PosePriors) -> bool:
    """Whether the wall moves, and by enough to explain how the keyframes miss the full poses `given` for each."""
    if not wall_moves(sample):
        return False
    fits = _wall_fits(sample)
    misses = (Poses.of(fit.camera_T_world for fit in fits.values()) @ given.poses.select(np.array(list(fits)))).steps
    doubts = np.sqrt([fit.covariance.diagonal().reshape(2, 3).sum(axis=1) for fit in fits.values()])
    return bool((np.median(lengths(misses), axis=0) < SOFTNESS.doubts * np.median(doubts, axis=0)).all())


def held(reconstruction: Reconstruction) -> Reconstruction:
    """With the keyframes at their given poses, and kept there. They would otherwise follow the wall."""
    (given,), sigmas = reconstruction.priors, SOFTNESS.held_sigma * np.array([reconstruction.depth_m, 1.0])
    # A prior this tight would take a keyframe that has strayed for an outlier, and never draw it back.
    keyframes = replace(reconstruction.keyframes, poses=given.poses)
    return replace(reconstruction, keyframes=keyframes, priors=(given.scaled(sigmas / given.sigmas),))


def _some_keyframes(reconstruction: Reconstruction) -> range:
    return range(0, len(reconstruction.keyframes), len(reconstruction.keyframes) // SOFTNESS.keyframes + 1)


def _wall_fits(sample: Reconstruction) -> dict[int, FieldFit]:
    matrix, depth_m, poses = sample.view.matrix, sample.depth_m, sample.keyframes.poses
    strides, fits = ALIGNMENT.stride * np.repeat([depth_m, 1.0], 3), {}
    for keyframe in _some_keyframes(sample):
        seen = sample.observations.of_keyframe(keyframe)
        seen = seen.select(np.flatnonzero(seen.cameras == 0)[:: len(seen.cameras) // SOFTNESS.matches + 1])
        if len(points_m := sample.map.points_m[seen.landmarks]) >= ALIGNMENT.min_agreeing:
            start = poses.pose(keyframe).inverse()
            pose, chi2 = resect(matrix, start, points_m, seen.matches, MIDDLE.slacks_px, strides)
            chi2 = chi2.clip(max=WALL_FIT.agreeing_chi2)
            fits[keyframe] = fit_nonrigid(matrix, pose, points_m, seen.matches, chi2, depth_m, 0.0, THOROUGH)
    return fits
