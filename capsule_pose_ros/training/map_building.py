"""The first stage of `train`: from runs to a reconstruction."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import is_untied
from capsule_pose_ros.learning.frames import MIN_FRAMES, PosedFrames
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.label_fit import robust_sigmas
from capsule_pose_ros.mapping.mapper import MappingError, first_priors, start
from capsule_pose_ros.mapping.resting import refine_at_rest
from capsule_pose_ros.mapping.settings import REST, ROUNDS, SOFTNESS
from capsule_pose_ros.mapping.softness import held, sampled, wall_explains, wall_moves
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.checks import check_depth, checked_frames, has_full_poses, report_delays, retimed
from capsule_pose_ros.training.extension import has_moved, recover_from, start_from, with_followers
from capsule_pose_ros.training.lenses import report_lenses, with_first_lenses
from capsule_pose_ros.training.mapped import Mapped
from capsule_pose_ros.training.placing import place
from capsule_pose_ros.training.recovery import recover
from capsule_pose_ros.training.rounds import Rounds
from capsule_pose_ros.training.selection import as_keyframes, choose_frames, revisited_share
from capsule_pose_ros.training.settings import EXTENSION, KEYFRAMES, RECOVERY
from capsule_pose_ros.vision.view import working_view


def frame_limit(minutes: float | None) -> int:
    return int(np.clip(KEYFRAMES.per_minute * (minutes or KEYFRAMES.default_minutes), *KEYFRAMES.limits))


def build_map(runs: Sequence[Run], limit: int, base: MapModel | None = None) -> Mapped:
    """Checks the runs, chooses up to `limit` frames, and maps them.

    The map takes in the landmarks of `base`, which keep their ids.
    """
    start_s = time.monotonic()
    try:
        lensed = with_first_lenses(runs, base.card.refined_cameras if base else {})
        mapped = _from_poses(lensed, limit, base) if _can_place(runs, base) else None
        mapped = mapped or (recover_from(base, lensed, limit) if base else recover(lensed, limit))
    except MappingError as error:
        raise InputError(f"{runs[0].folder}: {error}") from error
    mapped = replace(mapped, frames=replace(mapped.frames, runs=runs), limit=limit, seconds=time.monotonic() - start_s)
    report_lenses(runs, mapped.refined_cameras)
    return mapped


def _can_place(runs: Sequence[Run], base: MapModel | None) -> bool:
    """Whether the runs' own poses can place the keyframes."""
    posed, is_full = [run for run in runs if run.has_truth], all(map(has_full_poses, runs))
    if base and posed and (is_untied(frame_id := base.card.world_frame_id) or not is_full):
        say(f"The model gives the frame and the scale, so {posed[0].folder / 'groundtruth.txt'} is not used.")
        return False
    if base and (foreign := [run for run in posed if run.world_frame_id != frame_id]):
        raise InputError(
            f"{foreign[0].folder} is in the frame `{foreign[0].world_frame_id}`, and {base.folder} in `{frame_id}`. "
            "Add only runs of the model's scene, or remove groundtruth.txt to place the run by its images."
        )
    return is_full


def _from_poses(runs: Sequence[Run], limit: int, base: MapModel | None) -> Mapped | None:
    """None if the poses turn out too noisy to place the keyframes."""
    posed = checked_frames(runs)
    frames = choose_frames(posed, limit)
    if len(frames) < MIN_FRAMES / 2:
        raise InputError(f"{runs[0].folder}: too little parallax: the camera hardly moves. Record it moving about.")
    view = working_view(runs[0].camera)
    say(f"Mapping {len(frames)} of {len(posed)} frames.")
    placed = place(base, frames, is_posed=True) if base else None
    is_moved = base and placed and has_moved(base, placed, view, is_posed=True)
    if base and placed and not is_moved:
        rounds = Rounds(frames, view, EXTENSION.search_radii)
        given = first_priors(Poses.from_trajectory(frames.truth), base.settings.depth_m)
        reconstruction = replace(start_from(base, placed, view, rounds.pyramids), priors=(given,))
    else:
        rounds = Rounds(frames, view, ROUNDS.search_radii)
        reconstruction = start(view, as_keyframes(frames), rounds.pyramids)
        _check_scene(frames, reconstruction.depth_m)
    while rounds.remain:
        pinned = reconstruction.pinned
        frames = retimed(frames, np.flatnonzero(pinned), reconstruction.keyframes.poses.select(pinned))
        given = replace(reconstruction.priors[0], poses=Poses.from_trajectory(frames.truth))
        reconstruction = rounds.next(replace(reconstruction, priors=(given,)))
        _report_round(rounds.title, reconstruction)
        if _jitter(reconstruction) > RECOVERY.max_jitter:
            say("The given poses are too noisy to place the keyframes, so they will only anchor the map.")
            return None
    report_delays(frames)
    result = Mapped(_at_rest(reconstruction, rounds.pyramids), frames, pyramids=rounds.pyramids)
    return with_followers(base, placed, result) if base and placed and is_moved else result


def _at_rest(reconstruction: Reconstruction, pyramids: np.ndarray) -> Reconstruction:
    """The map of a wall that moves has it in many shapes at once. More rounds leave the one in which it rests."""
    if not wall_moves(sample := sampled(reconstruction, pyramids)):
        return reconstruction
    if wall_moves(sample, SOFTNESS.restless_quantile):
        say("The wall moves and never rests, so the map will be poor. Record it at rest if you can.")
        return reconstruction
    say("The wall moves, so it is mapped again from the moments in which it rests.")
    if wall_explains(sample, reconstruction.priors[0]):
        say("That explains where the images and the given poses disagree, so those poses are taken as they are.")
        reconstruction = held(reconstruction)
    for number in range(REST.seeding_rounds + 1):
        reconstruction = refine_at_rest(reconstruction, pyramids, number)
        say(f"Round {reconstruction.rounds}: {len(reconstruction.map)} patches.")
    return reconstruction


def _check_scene(frames: PosedFrames, depth_m: float) -> None:
    check_depth(depth_m)
    if (share := revisited_share(frames, depth_m)) < KEYFRAMES.min_revisited_share:
        say(
            f"Thin coverage: only {share:.0%} of the views were visited twice, so the model will give poses near this "
            "path alone. Record more passes, from other places and distances, to cover the scene."
        )


def _jitter(reconstruction: Reconstruction) -> float:
    """The priors' noise from one keyframe to the next, in radians or shares of the depth. Drift does not count."""
    misses = reconstruction.priors[0].misses(reconstruction.keyframes.poses)[reconstruction.pinned]
    changes = np.diff(misses, axis=0, prepend=misses[:1])
    return float((robust_sigmas(changes) / (reconstruction.depth_m, 1.0)).max() / np.sqrt(2))


def _report_round(title: str, reconstruction: Reconstruction) -> None:
    sigma_m, sigma_rad = reconstruction.priors[0].sigmas
    verdict = f"the given poses agree with the images to {1e3 * sigma_m:.2f} mm and {np.degrees(sigma_rad):.2f} deg"
    say(f"{title}: {len(reconstruction.map)} patches; {verdict}.")
