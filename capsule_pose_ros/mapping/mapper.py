"""Builds the map: seed patches, find them in every keyframe, adjust, prune, average, and again.

`pyramids` are always the first camera's band-pass pyramids, one for each keyframe.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import MIN_LANDMARKS
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import PINNING_OBSERVATIONS, Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.appearance import average_appearance
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.readout import readout_shifts_px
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
    given = first_priors(keyframes.poses, rough.depth_m)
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


def first_priors(given: Poses, depth_m: float) -> PosePriors:
    """One for each keyframe, before the images have judged them."""
    return PosePriors.isotropic(np.arange(len(given)), given, ROUNDS.first_prior_sigma * np.array([depth_m, 1.0]))


def refine(
    reconstruction: Reconstruction,
    pyramids: np.ndarray,
    radius: int,
    fixed: int = 0,
    second_pyramids: Mapping[int, np.ndarray] | None = None,
    keep_outliers: bool = False,
) -> Reconstruction:
    """One more round. Each patch is searched for within `radius` texels of where the keyframe's pose puts it.

    The first `fixed` keyframes stay where they are. `second_pyramids` are the second camera's, of some keyframes.
    With `keep_outliers`, matches that do not fit stay among the observations: they say the most of a wrong lens.
    """
    seeded = replace(reconstruction, map=_seeded(reconstruction, pyramids))
    as_read, found, tried = observe(seeded, pyramids, radius, second_pyramids)
    adjusted = adjust(replace(seeded, observations=as_read), falling_slacks_px(radius), fixed)
    fits = adjusted.chi2 < OUTLIERS.inlier_chi2
    inliers = replace(adjusted.reconstruction, observations=as_read.select(fits))
    tries = np.bincount(np.concatenate(tried), minlength=len(seeded.map))
    rated, kept = rated_landmarks(inliers, tries, adjusted.depth_sigmas < PATCHES.max_depth_sigma)
    result = finished_round(rated, kept, found.select(fits), pyramids)
    return replace(result, observations=as_read.of_landmarks(kept)) if keep_outliers else result


def falling_slacks_px(radius: int) -> tuple[float, ...]:
    """For adjusting to matches that were searched for within that radius."""
    return *(2.0**step for step in range(radius - 3, -2, -1)), 0.25, 0.0


def finished_round(
    rated: Reconstruction, kept: np.ndarray, found: Observations, pyramids: np.ndarray
) -> Reconstruction:
    """With the landmarks in the mask `kept`, averaged over its observations as they were `found`."""
    pruned = rated.with_landmarks(kept)
    if len(pruned.map) < MIN_LANDMARKS or not pruned.pinned.any():
        raise MappingError(
            "the frames do not agree with their poses. Check the calibrations of the camera and the rig."
        )
    averaged = average_appearance(replace(pruned, observations=found.of_landmarks(kept)), pyramids)
    return _reweighted(replace(pruned, map=averaged, rounds=pruned.rounds + 1))


def without_keyframes(reconstruction: Reconstruction, pyramids: np.ndarray, dropped: np.ndarray) -> Reconstruction:
    """As if the keyframes in that mask had shown nothing. The landmarks that they did show are placed and averaged
    anew, or go if too few others observe them. All poses stay.
    """
    seen, count = reconstruction.observations, len(reconstruction.map)
    is_dropped = dropped[seen.keyframes]
    shown = np.bincount(seen.landmarks[is_dropped], minlength=count) > 0
    hits = np.bincount(seen.landmarks[~is_dropped], minlength=count)
    kept = ~shown | reconstruction.inherited | (hits >= ROUNDS.min_observations)
    rest, shown = replace(reconstruction, observations=seen.select(~is_dropped)).with_landmarks(kept), shown[kept]
    part = rest.with_landmarks(shown)
    part = replace(part, map=adjust(replace(part, priors=()), (0.0,), len(dropped) - 1).reconstruction.map)
    as_found = replace(part, observations=part.observations.shifted(readout_shifts_px(part)))
    return replace(rest, map=rest.map.replaced(shown, average_appearance(as_found, pyramids).patches))


def rated_landmarks(
    reconstruction: Reconstruction, tries: np.ndarray, is_sound: np.ndarray
) -> tuple[Reconstruction, np.ndarray]:
    """With each landmark's quality, and the mask of those that are worth keeping. New ones must be sound."""
    seen, patches = reconstruction.observations, reconstruction.map.patches
    earlier = 2 * PATCHES.inherited_observations * reconstruction.inherited
    hits, tries = np.bincount(seen.landmarks, minlength=len(tries)) + earlier, tries + earlier
    strengths = np.bincount(seen.landmarks, seen.matches["correlation"] ** 2, len(tries))
    # The added tries hold back a patch that has had only a few lucky ones.
    qualities = (strengths + (earlier + 4) * patches.qualities * reconstruction.inherited) / (tries + 4)
    kept = (hits >= ROUNDS.min_observations) & (hits >= ROUNDS.min_found_share * tries)
    kept &= is_sound | reconstruction.inherited
    kept[kept] = thinned(patches.select(kept), (hits * qualities)[kept], ROUNDS.max_landmarks)
    return replace(reconstruction, map=reconstruction.map.updated(qualities=qualities.clip(max=1))), kept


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


def observe(
    reconstruction: Reconstruction,
    pyramids: np.ndarray,
    radius: int,
    second_pyramids: Mapping[int, np.ndarray] | None = None,
    *,
    chosen: Sequence[int] | None = None,
    cells_px: tuple[int, int, int] = PATCHES.cells_px,
    grazing: bool = False,
) -> tuple[Observations, Observations, tuple[np.ndarray, ...]]:
    """The matches, with the readout taken out and as found, and the landmarks that were in view of each image.

    By default they are of all keyframes. `grazing` also tries patches that are seen from well aside.
    """
    second_pyramids, chosen = second_pyramids or {}, chosen or range(len(pyramids))
    patches, cameras, poses = reconstruction.map.patches, reconstruction.cameras, reconstruction.keyframes.poses
    indexes = [PatchIndex(patches, camera.view) for camera in cameras]
    shots = sorted([(keyframe, 0) for keyframe in chosen] + [(each, 1) for each in second_pyramids])

    def look(shot: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        keyframe, number = shots[shot]
        index, pose = indexes[number], (poses.pose(keyframe) @ cameras[number].first_T_camera).inverse()
        rows = index.best(index.nearby(pose, grazing=grazing), pose, cells_px)
        pyramid = (pyramids, second_pyramids)[number]
        matches = match_all(pyramid[keyframe], patches, rows, cameras[number].view.matrix, pose, radius)
        tried, rows, matches = rows[matches["visible"]], rows[matches["found"]], matches.compress(matches["found"])
        if grazing:
            index.widen(matches, rows, pose)
        return tried, (rows, matches)

    visible, found = zip(*in_parallel(look, len(shots), "Finding patches"), strict=True)
    seen, (keyframes, numbers) = Observations.gather(found), np.array(shots).T
    seen = seen._replace(keyframes=keyframes[seen.keyframes], cameras=numbers.astype(np.uint8)[seen.keyframes])
    as_read = seen.shifted(-readout_shifts_px(replace(reconstruction, observations=seen)))
    return as_read, seen, visible


def _reweighted(reconstruction: Reconstruction, least_factor: float = 0.0) -> Reconstruction:
    """Each source of priors gets the noise that the images show it to have."""
    poses, pinned = reconstruction.keyframes.poses, reconstruction.pinned
    priors = (each.scaled(each.underrating(poses, pinned).clip(min=least_factor)) for each in reconstruction.priors)
    return replace(reconstruction, priors=tuple(priors))
