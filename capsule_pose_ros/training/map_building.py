"""The first stage of `train`: from runs to a reconstruction."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.learning.frames import MIN_FRAMES, PosedFrames
from capsule_pose_ros.learning.holdout import Role
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.label_fit import robust_sigmas
from capsule_pose_ros.mapping.mapper import MappingError, refine, start
from capsule_pose_ros.mapping.settings import ROUNDS
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.checks import check_depth, checked_frames, has_full_poses, report_delays, retimed
from capsule_pose_ros.training.recovery import Recovery, recover
from capsule_pose_ros.training.selection import as_keyframes, choose_frames, load_pyramids, revisited_share
from capsule_pose_ros.training.settings import HOLD_OUT, KEYFRAMES, RECOVERY
from capsule_pose_ros.vision.view import working_view


@dataclass(frozen=True, eq=False)
class Mapped:
    """The chosen `frames`, at most `limit`, and the `Role` of each. Those for training are the keyframes.

    `pyramids` are the keyframes' images, as long as they are still in memory. With a `recovery`, the frames' poses
    come from the images.
    """

    reconstruction: Reconstruction
    frames: PosedFrames
    roles: np.ndarray
    limit: int
    seconds: float
    pyramids: np.ndarray | None = None
    recovery: Recovery | None = None

    def frames_for(self, role: Role) -> PosedFrames:
        return self.frames.cut(self.roles == role)


def frame_limit(minutes: float | None) -> int:
    """With no budget, the work is fixed."""
    if minutes is None:
        return KEYFRAMES.default_limit
    return int(np.clip(KEYFRAMES.per_minute * minutes, *KEYFRAMES.limits))


def build_map(runs: Sequence[Run], limit: int) -> Mapped:
    """Checks the runs, chooses up to `limit` frames, and maps those that are not held back."""
    start_s = time.monotonic()
    try:
        mapped = _from_poses(runs, limit) if all(map(has_full_poses, runs)) else None
        if not mapped:
            reconstruction, frames, roles, recovery = recover(runs, limit)
            mapped = Mapped(reconstruction, frames, roles, limit, 0.0, None, recovery)
    except MappingError as error:
        raise InputError(f"{runs[0].folder}: {error}") from error
    return replace(mapped, seconds=time.monotonic() - start_s)


def _from_poses(runs: Sequence[Run], limit: int) -> Mapped | None:
    """None if the poses turn out too noisy to place the keyframes."""
    posed = checked_frames(runs)
    frames = choose_frames(posed, limit)
    if len(frames) < MIN_FRAMES / 2:
        raise InputError(f"{runs[0].folder}: too little parallax: the camera hardly moves. Record it moving about.")
    roles = HOLD_OUT.roles(frames.run_numbers)
    mapped, view = roles == Role.TRAINING, working_view(runs[0].camera)
    say(f"Mapping {mapped.sum()} of {len(posed)} frames, and holding back {np.sum(~mapped)}.")
    pyramids = load_pyramids(frames.cut(mapped), view)
    reconstruction = start(view, as_keyframes(frames.cut(mapped)), pyramids)
    _check_scene(frames, reconstruction.depth_m)
    for radius in ROUNDS.search_radii:
        pinned = reconstruction.pinned
        frames = retimed(frames, np.flatnonzero(mapped)[pinned], reconstruction.keyframes.poses.select(pinned))
        given = replace(reconstruction.priors[0], poses=Poses.from_trajectory(frames.truth.select(mapped)))
        reconstruction = refine(replace(reconstruction, priors=(given,)), pyramids, radius)
        _report_round(reconstruction)
        if _jitter(reconstruction) > RECOVERY.max_jitter:
            say("The given poses are too noisy to place the keyframes, so they will only anchor the map.")
            return None
    report_delays(frames)
    return Mapped(reconstruction, frames, roles, limit, 0.0, pyramids)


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


def _report_round(reconstruction: Reconstruction) -> None:
    sigma_m, sigma_rad = reconstruction.priors[0].sigmas
    say(
        f"Round {reconstruction.rounds} of {len(ROUNDS.search_radii)}: {len(reconstruction.map)} patches; the given "
        f"poses agree with the images to {1e3 * sigma_m:.2f} mm and {np.degrees(sigma_rad):.2f} deg."
    )
