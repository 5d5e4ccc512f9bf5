"""Builds the map: seed patches, find them in every frame, adjust, average, prune, and again."""

from dataclasses import dataclass, replace

import numpy as np

from capsule_pose_ros.core.pose import Pose, eyes_m
from capsule_pose_ros.formats.progress import in_parallel, progress
from capsule_pose_ros.localization.alignment import Aligner, Search
from capsule_pose_ros.localization.matching import CORRELATION, match_all
from capsule_pose_ros.localization.patches import Patches, PatchIndex
from capsule_pose_ros.localization.resection import INLIER_CHI2
from capsule_pose_ros.mapping.appearance import average_appearance
from capsule_pose_ros.mapping.bundle import adjust, label_sigmas
from capsule_pose_ros.mapping.footage import PINNING_SIGHTINGS, Footage, Sightings
from capsule_pose_ros.mapping.seeding import MAX_DEPTH_SIGMA, add_patches
from capsule_pose_ros.mapping.tracks import track_corners

# Each round searches this many texels around a patch. The first must bridge the labels' error between two visits.
SEARCH_RADII = (4, 3, 2)
# Before the images have judged them, labels are taken to be this far off: a share of the depth, and radians.
FIRST_LABEL_SIGMA = 0.005
# Each round cuts patches from one frame in four, and not from the same ones.
SEED_PHASES = (0, 2, 1, 3)
SURVEY_CELLS_PX = (10, 14, 22)
MIN_SIGHTINGS = 5
MIN_FOUND_SHARE = 0.3
# Bounds the model's size and the time to pick the patches in view.
MAX_PATCHES = 70_000


class MappingError(Exception):
    """The frames and poses do not yield a map. The message gives the cause and the remedy."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A map with its evidence: the adjusted camera_T_world (n, 3, 4), and the sightings that agree with both.

    `label_sigmas` are the given poses' deviations, in metres and radians. `depth_m` is the usual distance to the wall.
    """

    patches: Patches
    poses: np.ndarray
    sightings: Sightings
    label_sigmas: np.ndarray
    depth_m: float
    rounds: int = 0


def first_survey(footage: Footage) -> Survey:
    """Points without texture, from tracked corners."""
    points_m, sightings = track_corners(footage)
    if len(sightings.frames) < PINNING_SIGHTINGS * len(footage) / 4:
        raise MappingError(
            "too little can be followed from frame to frame. Check focus and light, move more slowly, "
            "or train with `--method posenet`, which needs no texture."
        )
    poses = footage.labels.copy()
    depth_m = _median_depth_m(poses, points_m, sightings)
    sigmas = FIRST_LABEL_SIGMA * np.array([depth_m, 1.0])
    result = adjust(footage, poses, points_m, sightings, sigmas, (4.0, 2.0, 1.0, 0.5, 0.0, 0.0))
    kept = result.vagueness < MAX_DEPTH_SIGMA
    sightings = sightings.select(result.chi2 < INLIER_CHI2).of_points(kept)
    if len(sightings.frames) < 2 * len(footage):
        raise MappingError(
            "too little parallax: the camera turns or rests but hardly travels, so the wall's depth is unknown. "
            "Record again while moving it sideways too, or train with `--method posenet`."
        )
    bare = Patches.blank(kept.sum())._replace(points_m=points_m[kept].astype(np.float32))
    return Survey(bare, poses, sightings, np.maximum(sigmas, label_sigmas(footage, poses, sightings)), depth_m)


def next_survey(footage: Footage, survey: Survey) -> Survey:
    """One more round."""
    frames = range(SEED_PHASES[survey.rounds % len(SEED_PHASES)], len(footage), len(SEED_PHASES))
    # The tracked corners give the first patches their depth; after that, patches give it to each other.
    corners = survey.sightings.select(slice(0 if survey.rounds else None))
    anchors_m = {frame: survey.patches.points_m[corners.of_frame(frame).points] for frame in frames}
    patches = add_patches(footage, survey.poses, survey.patches if survey.rounds else Patches.blank(0), anchors_m)
    count, poses = len(patches.points_m), survey.poses.copy()
    radius = SEARCH_RADII[min(survey.rounds, len(SEARCH_RADII) - 1)]

    tried = _look_everywhere(footage, poses, patches, radius)
    tries = np.bincount(tried.points, tried.matches[:, CORRELATION] >= 0, count)
    found, points_m = tried.select(tried.matches[:, CORRELATION] > 0), patches.points_m.astype(float)
    slacks_px = (*(2.0**step for step in range(radius - 3, -2, -1)), 0.25, 0.0)
    result = adjust(footage, poses, points_m, found, survey.label_sigmas, slacks_px)
    found = found.select(result.chi2 < INLIER_CHI2)

    hits = np.bincount(found.points, minlength=count)
    # The added tries hold back a patch that has had only a few lucky ones.
    qualities = np.bincount(found.points, found.matches[:, CORRELATION] ** 2, count) / (tries + 4)
    kept = (hits >= MIN_SIGHTINGS) & (hits >= MIN_FOUND_SHARE * tries) & (result.vagueness < MAX_DEPTH_SIGMA)
    kept[np.argsort(-(hits * qualities * kept))[MAX_PATCHES:]] = False
    found = found.of_points(kept)
    if not found.pinned(len(footage)).any():
        raise MappingError(
            "the frames do not agree with their poses. Check the calibrations of the camera and the rig."
        )
    patches = patches._replace(points_m=points_m.astype(np.float32), qualities=qualities.astype(np.float32))
    patches = average_appearance(footage, poses, patches.select(kept), found)
    depth_m = _median_depth_m(poses, patches.points_m, found)
    return Survey(patches, poses, found, label_sigmas(footage, poses, found), depth_m, survey.rounds + 1)


def widened(survey: Survey, footage: Footage, surveyed: np.ndarray) -> Survey:
    """The survey of all of `footage`, from that of the frames in the mask `surveyed`."""
    poses, aligner = footage.labels.copy(), Aligner(survey.patches, footage.view, survey.depth_m)
    poses[surveyed] = survey.poses
    for frame in progress(np.flatnonzero(~surveyed), "Aligning held-back frames", np.sum(~surveyed)):
        if alignment := Search(aligner, footage.details[frame]).align_from_afar(Pose.from_matrix(poses[frame])):
            poses[frame] = alignment.camera_T_world.matrix
    return next_survey(footage, replace(survey, poses=poses))


def _look_everywhere(footage: Footage, poses: np.ndarray, patches: Patches, radius: int) -> Sightings:
    index, matrix = PatchIndex(patches, footage.view), footage.view.matrix

    def look(frame: int) -> tuple[np.ndarray, np.ndarray]:
        rows = index.best(index.nearby(poses[frame]), poses[frame], SURVEY_CELLS_PX)
        return rows, match_all(footage.details[frame], patches, rows, matrix @ poses[frame], radius)

    return Sightings.gather(in_parallel(look, len(footage), "Finding patches"))


def _median_depth_m(poses: np.ndarray, points_m: np.ndarray, sightings: Sightings) -> float:
    frames, points, _ = sightings.select(slice(None, None, len(sightings.frames) // 100_000 + 1))
    return float(np.median(np.linalg.norm(points_m[points] - eyes_m(poses)[frames], axis=1)))
