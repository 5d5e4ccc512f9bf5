"""The frames of several runs that have a true pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import median_filter

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.runtime.resources import package_version

MIN_FRAMES = 50
# A sample is a glitch when it lies this many of the nearby steps off the median of its neighbours.
GLITCH_STEPS = 2.0
# Past this many usual frame periods, frames are missing and a new stretch begins.
BREAK_PERIODS = 4.5


@dataclass(frozen=True, eq=False)
class PosedFrames:
    """Row by row: which run, which of its frames, and the pose. The stamps in `truth` rise within each run.

    Frames follow each other closely within one of `stretches`.
    For each run, `run_truths` is its whole `trusted_truth`, and `delays_ns` how late its stamps are taken to be.
    """

    runs: Sequence[Run]
    run_numbers: np.ndarray
    frame_numbers: np.ndarray
    stretches: np.ndarray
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
        columns = self.run_numbers[rows], self.frame_numbers[rows], self.stretches[rows], self.truth.select(rows)
        return PosedFrames(self.runs, *columns, self.run_truths, self.delays_ns)

    def cut(self, kept: np.ndarray) -> PosedFrames:
        """The frames in the mask `kept`. A hole in it ends a stretch."""
        return replace(self, stretches=self.stretches + np.cumsum(~kept)).select(kept)

    def with_cameras(self, cameras: Sequence[CameraModel]) -> PosedFrames:
        """One for each run."""
        return replace(self, runs=[replace(run, camera=each) for run, each in zip(self.runs, cameras, strict=True)])

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """For each frame, which of the rising `rows` is nearest to it, within its own stretch if that has one."""
        places = np.arange(len(self)) + len(self) * self.stretches
        return np.searchsorted((places[rows[1:]] + places[rows[:-1]]) / 2, places)

    def delayed(self, delays_ns: Sequence[int] | np.ndarray) -> PosedFrames:
        """With the poses for other delays. A frame keeps one even just past the end of the truth, or in a gap."""
        positions_m, quats_xyzw = np.empty((len(self), 3)), np.empty((len(self), 4))
        for number in np.unique(self.run_numbers):
            own = self.run_numbers == number
            poses = self.run_truths[number].bridged(self.truth.stamps_ns[own] - delays_ns[number])
            positions_m[own], quats_xyzw[own] = poses.positions_m, poses.quats_xyzw
        truth = Trajectory(self.truth.stamps_ns, positions_m, quats_xyzw)
        return replace(self, truth=truth, delays_ns=list(map(int, delays_ns)))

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


def common_world_frame(runs: Sequence[Run]) -> None:
    if len({run.world_frame_id for run in runs}) > 1:
        frames = ", ".join(f"{run.folder} is in `{run.world_frame_id}`" for run in runs)
        raise InputError(f"The runs lie in different world frames: {frames}. Train one model for each scene.")


def no_overlap(run: Run) -> InputError:
    return InputError(
        f"{run.folder}: no frame lies within the span of groundtruth.txt. Put both on one clock, in seconds."
    )


def at_origin(stamps_ns: np.ndarray) -> Trajectory:
    return Trajectory(stamps_ns, np.zeros((len(stamps_ns), 3)), np.tile([0.0, 0.0, 0.0, 1.0], (len(stamps_ns), 1)))


def stretch_starts(stamps_ns: np.ndarray) -> list[bool]:
    periods_ns = np.diff(stamps_ns)
    return [True, *(periods_ns > BREAK_PERIODS * np.median(periods_ns) if len(periods_ns) else ())]


def read_posed_frames(runs: Sequence[Run], delays_ns: Sequence[int] | None = None) -> PosedFrames:
    """Interpolates each run's ground truth to its frames, whose stamps are late by that run's delay."""
    common_world_frame(runs)
    rows, breaks, delays_ns = [], [], delays_ns or [0] * len(runs)
    for run, delay_ns in zip(runs, delays_ns, strict=True):
        covered = trusted_truth(run).interpolate(run.stamps_ns - delay_ns)[1]
        if not covered.any():
            raise no_overlap(run)
        rows.append(np.flatnonzero(covered))
        breaks += stretch_starts(run.stamps_ns[covered])
    if len(breaks) < MIN_FRAMES:
        raise InputError(f"{runs[0].folder}: only {len(breaks)} frames have a pose. Record {MIN_FRAMES} or more.")
    run_numbers = np.arange(len(runs)).repeat(list(map(len, rows)))
    return posed_frames(runs, delays_ns, run_numbers, np.concatenate(rows), np.cumsum(breaks))


def posed_frames(
    runs: Sequence[Run],
    delays_ns: Sequence[int],
    run_numbers: np.ndarray,
    frame_numbers: np.ndarray,
    stretches: np.ndarray,
    truths: Sequence[Trajectory] = (),
) -> PosedFrames:
    """Those frames of the runs, with their poses. `truths` stand in for the runs' own."""
    stamps_ns = np.array([runs[run].stamps_ns[frame] for run, frame in zip(run_numbers, frame_numbers, strict=True)])
    unposed, truths = Trajectory(stamps_ns, np.empty(0), np.empty(0)), truths or [trusted_truth(run) for run in runs]
    return PosedFrames(runs, run_numbers, frame_numbers, stretches, unposed, truths).delayed(delays_ns)
