"""The frames of several runs that have a true pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import median_filter

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.resources import package_version
from capsule_pose_ros.formats.run import Run

MIN_FRAMES = 50
# A sample is a glitch when it lies this many of the nearby steps off the median of its neighbours.
GLITCH_STEPS = 2.0


@dataclass(frozen=True, eq=False)
class PosedFrames:
    """Row by row: which run, which of its frames, and the pose. The stamps in `truth` rise within each run.

    For each run, `run_truths` is its whole `trusted_truth`, and `delays_ns` how late its stamps are taken to be.
    """

    runs: Sequence[Run]
    run_numbers: np.ndarray
    frame_numbers: np.ndarray
    truth: Trajectory
    run_truths: Sequence[Trajectory] = ()
    delays_ns: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.truth)

    def run(self, row: int) -> Run:
        return self.runs[self.run_numbers[row]]

    def frame(self, row: int) -> Frame:
        return self.run(row).frame(int(self.frame_numbers[row]))

    def select(self, rows: np.ndarray | slice) -> PosedFrames:
        columns = self.run_numbers[rows], self.frame_numbers[rows], self.truth.select(rows)
        return PosedFrames(self.runs, *columns, self.run_truths, self.delays_ns)

    def labels(self) -> np.ndarray:
        """camera_T_world (n, 3, 4)."""
        return np.array([self.truth.pose(row).inverse().matrix for row in range(len(self))])

    def provenance(self) -> dict[str, Any]:
        """For `model.json`."""
        runs = [
            {"name": run.folder.resolve().name, "frames": len(run), "delay_s": delay_ns / 1e9}
            for run, delay_ns in zip(self.runs, self.delays_ns, strict=True)
        ]
        return {"package_version": package_version(), "runs": runs}


def trusted_truth(run: Run) -> Trajectory:
    """The ground truth without its glitches, such as a swapped marker, which interpolation would smear."""
    truth = run.truth()
    kept = np.ones(len(truth), bool)
    for values in (truth.positions_m, truth.rotations.as_matrix().reshape(-1, 9)) if len(truth) > 1 else ():
        steps = np.linalg.norm(np.diff(values, axis=0, append=values[-2:-1]), axis=1)
        off = np.linalg.norm(values - median_filter(values, (5, 1), mode="nearest"), axis=1)
        kept &= off <= GLITCH_STEPS * np.maximum(median_filter(steps, 11), np.median(steps)) + 1e-9
    return truth.select(kept)


def read_posed_frames(runs: Sequence[Run], delays_ns: Sequence[int] | None = None) -> PosedFrames:
    """Interpolates each run's ground truth to its frames, whose stamps are late by that run's delay."""
    if len({run.world_frame_id for run in runs}) > 1:
        frames = ", ".join(f"{run.folder} is in `{run.world_frame_id}`" for run in runs)
        raise InputError(f"The runs lie in different world frames: {frames}. Train one model for each scene.")
    columns, truths, delays_ns = [], [trusted_truth(run) for run in runs], delays_ns or [0] * len(runs)
    for number, run in enumerate(runs):
        truth, covered = truths[number].interpolate(run.stamps_ns - delays_ns[number])
        if not covered.any():
            raise InputError(
                f"{run.folder}: no frame lies within the span of groundtruth.txt. Put both on one clock, in seconds."
            )
        rows = np.flatnonzero(covered)
        columns.append((np.full(len(rows), number), rows, run.stamps_ns[rows], truth.positions_m, truth.quats_xyzw))
    run_numbers, frame_numbers, *poses = map(np.concatenate, zip(*columns, strict=True))
    if len(run_numbers) < MIN_FRAMES:
        raise InputError(f"{runs[0].folder}: only {len(run_numbers)} frames have a pose. Record {MIN_FRAMES} or more.")
    return PosedFrames(runs, run_numbers, frame_numbers, Trajectory(*poses), truths, delays_ns)
