"""Turns frames without poses into pieces of map, and says what was left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.learning.frames import MIN_FRAMES, PosedFrames, at_origin, stretch_starts
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.pieces import Piece, Video, find_pieces
from capsule_pose_ros.runtime.progress import say
from capsule_pose_ros.training.selection import pyramid_reader
from capsule_pose_ros.training.settings import RECOVERY


def every_frame(runs: Sequence[Run]) -> PosedFrames:
    """All at the origin."""
    stamps_ns = np.concatenate([run.stamps_ns for run in runs])
    if len(stamps_ns) < MIN_FRAMES:
        raise InputError(f"{runs[0].folder} has only {len(stamps_ns)} frames. Record {MIN_FRAMES} or more.")
    run_numbers = np.arange(len(runs)).repeat(list(map(len, runs)))
    frame_numbers = np.concatenate([np.arange(len(run)) for run in runs])
    stretches = np.cumsum(np.concatenate([stretch_starts(run.stamps_ns) for run in runs]))
    return PosedFrames(runs, run_numbers, frame_numbers, stretches, at_origin(stamps_ns))


def pieces_of(frames: PosedFrames, view: CameraModel) -> list[Piece]:
    """Largest first."""
    return find_pieces(Video(view, frames.truth.stamps_ns, frames.stretches, pyramid_reader(frames, view)))


def reconstruction_of(piece: Piece, frames: PosedFrames) -> Reconstruction:
    """With the landmarks that have proved themselves. Its keyframes are in the order in which they were taken."""
    grown = piece.mapper.map.reconstruction()
    keyframes = replace(grown.keyframes, run_numbers=frames.run_numbers[piece.keyframe_rows])
    proved = np.bincount(grown.observations.landmarks, minlength=len(grown.map)) >= RECOVERY.min_observations
    return replace(grown, keyframes=keyframes, lenses=tuple(run.camera for run in frames.runs)).with_landmarks(proved)


def report_pieces(every: PosedFrames, pieces: list[Piece]) -> None:
    left = ~np.isin(np.arange(len(every)), pieces[0].rows)
    say(f"{len(pieces[0])} of {len(every)} frames lie in one piece, with {pieces[0].mapper.loops} loops closed.")
    for piece in pieces[1:]:
        if len(rows := piece.rows[left[piece.rows]]) >= RECOVERY.reported_frames:
            left[rows] = False
            spans = (
                f"frames {numbers.min()} to {numbers.max()} of {run.folder}"
                for number, run in enumerate(every.runs)
                if len(numbers := every.frame_numbers[rows[every.run_numbers[rows] == number]])
            )
            say(
                f"Not joined, and left out: a piece of {len(rows)} frames, among {' and '.join(spans)}. To join it, "
                "record a run that passes from there to the rest."
            )
    report_left_out(every, left)


def report_left_out(every: PosedFrames, left: np.ndarray) -> None:
    for number, count in enumerate(np.bincount(every.run_numbers[left])):
        if count >= RECOVERY.reported_frames:
            say(f"Not joined, and left out: {count} frames of {every.runs[number].folder}, which have no pose.")
