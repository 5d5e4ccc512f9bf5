"""The frames of several runs that have a true pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import Run

MIN_FRAMES = 50


@dataclass(frozen=True, eq=False)
class PosedFrames:
    """Row by row: which run, which of its frames, and the pose. The stamps in `truth` rise within each run."""

    runs: Sequence[Run]
    run_numbers: np.ndarray
    frame_numbers: np.ndarray
    truth: Trajectory

    def __len__(self) -> int:
        return len(self.truth)

    def run(self, row: int) -> Run:
        return self.runs[self.run_numbers[row]]

    def frame(self, row: int) -> Frame:
        return self.run(row).frame(int(self.frame_numbers[row]))

    def select(self, rows: np.ndarray | slice) -> PosedFrames:
        return PosedFrames(self.runs, self.run_numbers[rows], self.frame_numbers[rows], self.truth.select(rows))


def read_posed_frames(runs: Sequence[Run], delays_ns: Sequence[int] | None = None) -> PosedFrames:
    """Interpolates each run's ground truth to its frames, whose stamps are late by that run's delay."""
    if len({run.world_frame_id for run in runs}) > 1:
        frames = ", ".join(f"{run.folder} is in `{run.world_frame_id}`" for run in runs)
        raise InputError(f"The runs lie in different world frames: {frames}. Train one model for each scene.")
    columns = []
    for number, run in enumerate(runs):
        truth, covered = run.truth().interpolate(run.stamps_ns - (delays_ns[number] if delays_ns else 0))
        if not covered.any():
            raise InputError(
                f"{run.folder}: no frame lies within the time span of groundtruth.txt. Put both on one clock, in seconds."
            )
        rows = np.flatnonzero(covered)
        columns.append((np.full(len(rows), number), rows, run.stamps_ns[rows], truth.positions_m, truth.quats_xyzw))
    run_numbers, frame_numbers, *poses = map(np.concatenate, zip(*columns, strict=True))
    if len(run_numbers) < MIN_FRAMES:
        raise InputError(
            f"{runs[0].folder}: only {len(run_numbers)} frames have a pose; training needs {MIN_FRAMES}. Record for longer."
        )
    return PosedFrames(runs, run_numbers, frame_numbers, Trajectory(*poses))
