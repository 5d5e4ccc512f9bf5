"""Builds the map: seed patches, find them in every keyframe, adjust, prune, average, and again.

`pyramids` are always the first camera's band-pass pyramids, one for each keyframe.
"""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import MIN_LANDMARKS
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import PINNING_OBSERVATIONS, Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.appearance import average_appearance
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.seeding import add_patches
from capsule_pose_ros.mapping.settings import PATCHES, ROUNDS
from capsule_pose_ros.mapping.thinning import thinned
from capsule_pose_ros.mapping.tracks import track_corners
from capsule_pose_ros.runtime.progress import in_parallel
from capsule_pose_ros.vision.matching import match_all
from capsule_pose_ros.vision.patches import Patches, PatchIndex
from capsule_pose_ros.vision.resection import OUTLIERS


class MappingError(Exception):
    """The frames and poses do not yield a map. The message gives the cause and the remedy."""


def start(view: CameraModel, keyframes: Keyframes, pyramids: np.ndarray) -> Reconstruction:
    """Landmarks without appearance, from tracked corners. The keyframes' given poses become their priors."""
    points_m, observations = track_corners(view, keyframes, pyramids)
    if len(observations.keyframes) < PINNING_OBSERVATIONS * len(keyframes) / 4:
        raise MappingError(
            "too little can be followed from frame to frame. Check focus and light, move more slowly, "
            "or train with `--method posenet`, which needs no texture."
        )
    corners = Map.empty().extended(Patches.blank(len(points_m))._replace(points_m=points_m.astype(np.float32)))
    rough = Reconstruction((RigCamera(view),), keyframes, (), corners, observations)
    sigmas = ROUNDS.first_prior_sigma * np.array([rough.depth_m, 1.0])
    given = PosePriors.isotropic(np.arange(len(keyframes)), keyframes.poses, sigmas)
    result = adjust(replace(rough, priors=(given,)), (4.0, 2.0, 1.0, 0.5, 0.0, 0.0))
    started = replace(result.reconstruction, observations=observations.select(result.chi2 < OUTLIERS.inlier_chi2))
    started = started.with_landmarks(result.depth_sigmas < PATCHES.max_depth_sigma)
    if len(started.observations.keyframes) < 2 * len(keyframes):
        raise MappingError(
            "too little parallax: the camera turns or rests but hardly travels, so the wall's depth is unknown. "
            "Record again while moving it sideways too, or train with `--method posenet`."
        )
    # Corners join no two visits, so they can show that the priors are worse, but not that they are better.
    return _reweighted(started, least_factor=1.0)


def refine(reconstruction: Reconstruction, pyramids: np.ndarray, radius: int, fixed: int = 0) -> Reconstruction:
    """One more round. Each patch is searched for within `radius` texels of where the keyframe's pose puts it.

    The first `fixed` keyframes stay where they are.
    """
    seeded = replace(reconstruction, map=_seeded(reconstruction, pyramids))
    tried, count = _look_everywhere(seeded, pyramids, radius), len(seeded.map)
    tries = np.bincount(tried.landmarks, tried.matches["visible"], count)
    found = tried.select(tried.matches["found"])
    slacks_px = (*(2.0**step for step in range(radius - 3, -2, -1)), 0.25, 0.0)
    result = adjust(replace(seeded, observations=found), slacks_px, fixed)
    found = found.select(result.chi2 < OUTLIERS.inlier_chi2)

    hits = np.bincount(found.landmarks, minlength=count)
    # The added tries hold back a patch that has had only a few lucky ones.
    qualities = np.bincount(found.landmarks, found.matches["correlation"] ** 2, count) / (tries + 4)
    kept = (hits >= ROUNDS.min_observations) & (hits >= ROUNDS.min_found_share * tries)
    kept &= result.depth_sigmas < PATCHES.max_depth_sigma
    kept[kept] = thinned(seeded.map.patches.select(kept), (hits * qualities)[kept], ROUNDS.max_landmarks)
    rated = result.reconstruction.map.updated(qualities=qualities)
    pruned = replace(result.reconstruction, map=rated, observations=found).with_landmarks(kept)
    if len(pruned.map) < MIN_LANDMARKS or not pruned.pinned.any():
        raise MappingError(
            "the frames do not agree with their poses. Check the calibrations of the camera and the rig."
        )
    return _reweighted(replace(pruned, map=average_appearance(pruned, pyramids), rounds=pruned.rounds + 1))


def _seeded(reconstruction: Reconstruction, pyramids: np.ndarray) -> Map:
    """The tracked corners give the first patches their depth, and then go. Later patches get it from earlier ones."""
    phases, landmarks = ROUNDS.seed_phases, reconstruction.map
    keyframes = range(phases[reconstruction.rounds % len(phases)], len(reconstruction.keyframes), len(phases))
    if reconstruction.rounds:
        anchors_m = dict.fromkeys(keyframes, landmarks.points_m[:0])
    else:
        anchors_m = {keyframe: reconstruction.points_in(keyframe) for keyframe in keyframes}
        landmarks = landmarks.select(np.zeros(len(landmarks), bool))
    return add_patches(reconstruction.view, reconstruction.keyframes, pyramids, landmarks, anchors_m)


def _look_everywhere(reconstruction: Reconstruction, pyramids: np.ndarray, radius: int) -> Observations:
    patches, view = reconstruction.map.patches, reconstruction.view
    index, cameras_T_world = PatchIndex(patches, view), reconstruction.keyframes.poses.inverse()

    def look(keyframe: int) -> tuple[np.ndarray, np.ndarray]:
        pose = cameras_T_world.pose(keyframe)
        rows = index.best(index.nearby(pose), pose, PATCHES.cells_px)
        return rows, match_all(pyramids[keyframe], patches, rows, view.matrix, pose, radius)

    return Observations.gather(in_parallel(look, len(pyramids), "Finding patches"))


def _reweighted(reconstruction: Reconstruction, least_factor: float = 0.0) -> Reconstruction:
    """Each source of priors gets the noise that the images show it to have."""
    poses, pinned = reconstruction.keyframes.poses, reconstruction.pinned
    priors = (each.scaled(each.underrating(poses, pinned).clip(min=least_factor)) for each in reconstruction.priors)
    return replace(reconstruction, priors=tuple(priors))
