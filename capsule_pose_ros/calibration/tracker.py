"""A tracker's poses: the file that was recorded beside the frames, and the motion under its noise."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import unit, z_up_T_world
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.bag_mocap import read_bag_mocap
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.motive import is_motive
from capsule_pose_ros.formats.poses import read_poses

# The reaches that are tried for smoothing, in samples on each side, and on how many samples.
REACHES = (4, 6, 9, 13, 19, 28, 42, 63)
TRIAL_SAMPLES = 600


@dataclass(frozen=True)
class PoseFile:
    """Any file that `capsule-pose poses` reads, and how to read it. Motive's CSVs are Y up unless `up_axis` says no."""

    path: Path
    body: str | None = None
    phantom_body: str | None = None
    topic: str | None = None
    up_axis: str | None = None
    units: str | None = None

    def bodies(self) -> tuple[Trajectory, Trajectory | None]:
        """The capsule's markers and, if it has a body, the phantom, in the Z-up world."""
        from_motive = self.path.is_file() and not is_bag(self.path) and is_motive(self.path)
        if is_bag(self.path) and not self.phantom_body:
            marker, phantom = read_bag_mocap(self.path, self.topic, self.body)
        else:
            marker = read_poses(self.path, self.body, self.topic, self.units)
            phantom = read_poses(self.path, self.phantom_body, None, self.units) if self.phantom_body else None
        if self.phantom_body and phantom and np.array_equal(marker.positions_m, phantom.positions_m):
            raise InputError(
                f"{self.path} has no body {self.phantom_body} beside the capsule's. Leave --phantom-body out."
            )
        z_up_T_file = z_up_T_world(self.up_axis or ("y" if from_motive else "z"))
        return marker.transformed(z_up_T_file), phantom and phantom.transformed(z_up_T_file)


def smoothed(poses: Trajectory) -> Trajectory:
    """The poses with as much of their noise averaged out as the motion allows. It delays nothing."""
    if len(poses) < 4 * REACHES[0]:
        return poses
    flips = np.where((poses.quats_xyzw[1:] * poses.quats_xyzw[:-1]).sum(axis=1) < 0, -1, 1)
    quats_xyzw = poses.quats_xyzw * np.cumprod(np.r_[1, flips])[:, None]
    times_ns = poses.stamps_ns - poses.stamps_ns[0]
    steps = times_ns / np.percentile(np.diff(times_ns), 75)
    return Trajectory(poses.stamps_ns, _smoothed(steps, poses.positions_m), unit(_smoothed(steps, quats_xyzw)))


def _smoothed(steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """By the reach at which the neighbours best predict a sample that is left out."""
    rows = np.arange(len(steps))
    trial = rows[:: len(rows) // TRIAL_SAMPLES + 1]

    def miss(reach: int) -> float:
        predicted = _local_parabolas(steps, values, trial, reach, leave_out=True)
        squares = np.sort(((predicted - values[trial]) ** 2).sum(axis=1))
        # The worst tenth holds the flipped poses, and the ends of gaps.
        return float(squares[: len(squares) * 9 // 10].mean())

    reach, batches = min(REACHES, key=miss), np.array_split(rows, len(rows) // TRIAL_SAMPLES + 1)
    return np.vstack([_local_parabolas(steps, values, batch, reach, leave_out=False) for batch in batches])


def _local_parabolas(
    steps: np.ndarray, values: np.ndarray, rows: np.ndarray, reach: int, leave_out: bool
) -> np.ndarray:
    """At each of `rows`, the value of a weighted fit to the samples that lie within `reach` steps of it."""
    wanted = rows[:, None] + np.arange(-reach, reach + 1)
    others = wanted.clip(0, len(steps) - 1)
    apart = ((steps[others] - steps[rows, None]) / reach).clip(-1, 1)
    weights = (1 - apart**2) * (others == wanted)
    weights[:, reach] = not leave_out
    powers = np.stack([np.ones_like(apart), apart, apart**2], axis=1)
    weighted = weights[:, None] * powers
    normal = weighted @ powers.transpose(0, 2, 1) + 1e-9 * np.eye(3)
    return values[rows] + np.linalg.solve(normal, weighted @ (values[others] - values[rows, None]))[:, 0]
