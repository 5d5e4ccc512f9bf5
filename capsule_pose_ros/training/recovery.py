"""Mapping for runs whose poses are missing, partial or poor: the images give the poses, and priors only anchor them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.formats.world_frame import is_untied
from capsule_pose_ros.learning.frames import MIN_FRAMES, PosedFrames
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.lens_fit import fit_camera
from capsule_pose_ros.mapping.mapper import MappingError
from capsule_pose_ros.mapping.pieces import Piece
from capsule_pose_ros.mapping.readout import step_rates
from capsule_pose_ros.mapping.rigid_alignment import RigidAligner
from capsule_pose_ros.mapping.settings import LENSES
from capsule_pose_ros.mapping.uncertainty import shape_sigmas
from capsule_pose_ros.runtime.progress import in_parallel, say
from capsule_pose_ros.training.anchors import anchored, read_anchors
from capsule_pose_ros.training.lenses import lens_change
from capsule_pose_ros.training.mapped import Mapped, Recovery
from capsule_pose_ros.training.rounds import UNSETTLED_LENS, Rounds
from capsule_pose_ros.training.selection import as_keyframes, carried, pyramid_reader, spaced_rows, with_poses
from capsule_pose_ros.training.settings import RECOVERY, REFINEMENT
from capsule_pose_ros.training.video import every_frame, pieces_of, reconstruction_of, report_pieces
from capsule_pose_ros.vision.shutter import RowTimes
from capsule_pose_ros.vision.view import working_view

Tie = Callable[[Reconstruction, PosedFrames], tuple[Reconstruction, str, np.ndarray]]


def recover(runs: Sequence[Run], limit: int, tie: Tie | None = None) -> Mapped:
    """With about `limit` chosen frames, at their recovered poses. `tie` stands in for the runs' own anchors."""
    anchors = [] if tie else read_anchors(runs)
    for _ in range(REFINEMENT.max_growths):
        every, piece = _largest_piece(every_frame(runs))
        grown = reconstruction_of(piece, every)
        frames = with_poses(every.cut(np.isin(np.arange(len(every)), piece.rows)), piece.poses())
        own = np.searchsorted(piece.rows, piece.keyframe_rows)
        chosen = np.union1d(own, spaced_rows(frames, grown.depth_m, min(limit, RECOVERY.max_keyframes) - len(own)))
        keyframes, seen = as_keyframes(frames.select(chosen)), grown.observations.select(slice(0))
        rounds = Rounds(frames.select(chosen), grown.view, RECOVERY.search_radii, stereo=not (anchors or tie))
        started = replace(grown, keyframes=keyframes, observations=seen, rounds=1)
        frames, chosen, reconstruction, pyramids = finished(frames, chosen, started, rounds)
        # A map that grew with a wrong lens may have drifted past its loops, which no later round closes.
        if max(map(partial(lens_change, grown.view), grown.lenses, reconstruction.lenses)) < REFINEMENT.regrown_shift:
            break
        say("The lens was still off while the map grew. Starting again with the corrected one.")
        runs = frames.runs
    else:
        raise MappingError(UNSETTLED_LENS)
    moved, world_frame_id, frame_sigmas = (
        tie(reconstruction, frames) if tie else anchored(reconstruction, frames, chosen, anchors)
    )
    sigmas = checked_sigmas(moved, rounds.lens_shares, frame_sigmas, is_untied(world_frame_id))
    frames = with_poses(frames, carried(frames, chosen, moved.keyframes.poses))
    return Mapped(
        moved, with_paths(frames, chosen), pyramids=pyramids, recovery=Recovery(world_frame_id, sigmas, frame_sigmas)
    )


def finished(
    frames: PosedFrames, chosen: np.ndarray, reconstruction: Reconstruction, rounds: Rounds
) -> tuple[PosedFrames, np.ndarray, Reconstruction, np.ndarray]:
    """Runs the rounds on the keyframes, which are the rows `chosen`, and then puts every frame at its exact pose.

    Frames and keyframes that the map does not bear out are dropped. The last result is the keyframes' pyramids.
    """
    while rounds.remain:
        reconstruction = rounds.next(reconstruction)
        say(f"{rounds.title}: {len(reconstruction.map)} patches.")
    frames = with_poses(
        frames.with_cameras(reconstruction.lenses), carried(frames, chosen, reconstruction.keyframes.poses)
    )
    frames, kept = _located(frames, chosen, reconstruction)
    pinned = np.bincount(reconstruction.observations.keyframes, minlength=len(chosen)) >= RECOVERY.min_keyframe_patches
    kept[chosen] = pinned
    if kept.sum() < MIN_FRAMES:
        raise MappingError("the frames do not fit one rigid wall. Check the camera's calibration, and record again.")
    if not kept.all():
        say(f"Left out: {np.sum(~kept)} frames that the finished map does not bear out.")
    frames, chosen = frames.select(kept), (np.cumsum(kept) - 1)[chosen[pinned]]
    keyframes, seen = as_keyframes(frames.select(chosen)), reconstruction.observations.of_keyframes(pinned)
    return frames, chosen, replace(reconstruction, keyframes=keyframes, observations=seen), rounds.pyramids[pinned]


def checked_sigmas(
    reconstruction: Reconstruction, lens_shares: np.ndarray, frame_sigmas: np.ndarray, is_free: bool = False
) -> np.ndarray:
    """Those of a `Recovery`. Refuses a map that is in too much doubt.

    A map that `is_free` has yet to be tied to a lab. That goes by its path, so a path that is bent turns all its poses,
    and a short one turns them more.
    """
    depth_m, radius_m = reconstruction.depth_m, np.sqrt(reconstruction.keyframes.poses.positions_m.var(axis=0).sum())
    sigmas = np.linalg.norm([shape_sigmas(reconstruction), lens_shares * (depth_m, 1.0), frame_sigmas], axis=0)
    if is_free:
        sigmas[1] = np.hypot(sigmas[1], sigmas[0] / max(radius_m, RECOVERY.min_path_radius * depth_m))
    shares = sigmas / (max(depth_m, radius_m), 1.0)
    doubt = f"{sigmas[0] / depth_m:.1%} of the distance to the wall and {np.degrees(sigmas[1]):.2f} deg"
    if not shares.max() <= RECOVERY.max_map_sigma:
        raise MappingError(
            f"the map may be bent, or may have drifted in scale: it is uncertain by {doubt}. Record more passes that "
            "come back to the same wall while moving sideways, and check that the wall rests."
        )
    say(f"The map is uncertain by {doubt}, which the covariance will include.")
    return sigmas


def with_paths(frames: PosedFrames, chosen: np.ndarray) -> PosedFrames:
    """The rows `chosen`. The poses of all the frames stand in for each run's truth."""
    trajectories = [frames.truth.select(frames.run_numbers == number) for number in range(len(frames.runs))]
    return replace(frames, run_truths=trajectories, delays_ns=[0] * len(frames.runs)).select(chosen)


def _largest_piece(every: PosedFrames) -> tuple[PosedFrames, Piece]:
    """A lens that is far off tears a map. Then it is corrected, in the frames that are returned, for another try."""
    say(f"Recovering the poses of {len(every)} frames from their images.")
    view = working_view(every.runs[0].camera)
    for tries_left in reversed(range(REFINEMENT.max_growths)):
        pieces = pieces_of(every, view)
        if not pieces or len(pieces[0]) < MIN_FRAMES:
            raise MappingError(
                "too little parallax, or too little texture: no stretch of the video shows the wall's depth. Record "
                "again while moving the camera sideways too, slowly and in focus."
            )
        piece = pieces[0]
        if not tries_left or not (piece.mapper.open_loops or len(piece) < REFINEMENT.whole_share * len(every)):
            break
        fit = fit_camera(reconstruction_of(piece, every), every.run(piece.rows[0]).camera, LENSES.calibrated_sigma)
        if np.abs(fit.error[:-1]).max() < REFINEMENT.regrown_lens_error:
            break
        say("The calibration is far off. Starting again with a corrected lens.")
        every = every.with_cameras([fit.corrected if run.camera == fit.lens else run.camera for run in every.runs])
    report_pieces(every, pieces)
    if piece.mapper.open_loops:
        raise MappingError(
            "the same wall shows in two places of the map, and no adjustment brings them together. Check the camera's "
            "calibration, and that the wall keeps its shape from one visit to the next."
        )
    return every, piece


def _located(frames: PosedFrames, chosen: np.ndarray, reconstruction: Reconstruction) -> tuple[PosedFrames, np.ndarray]:
    """With exact poses for rough ones, and the mask of the frames that got one."""
    view, rough, rates = reconstruction.view, Poses.from_trajectory(frames.truth), step_rates(as_keyframes(frames))
    aligner, pyramid = RigidAligner(view, reconstruction.map.patches), pyramid_reader(frames, view)
    row_times = {run.camera: RowTimes(run.camera, view) for run in frames.runs}
    is_chosen, matrices = np.isin(np.arange(len(frames)), chosen), rough.matrices

    def locate(row: int) -> bool:
        if is_chosen[row]:
            return True
        if found := aligner.exactly(pyramid(row), rough.pose(row).inverse()):
            camera = frames.run(row).camera
            matrices[row] = aligner.as_read(found, row_times[camera], camera.readout_s * rates[row]).inverse().matrix
        return found is not None

    kept = np.array(in_parallel(locate, len(frames), "Locating frames"))
    return with_poses(frames, Poses.from_matrices(matrices)), kept
