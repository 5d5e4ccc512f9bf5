"""Corrects a short delay between frames and poses, which only a map is exact enough to show."""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.delay import fit_delay
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.mapping.bundle import LABEL_OUTLIER_SIGMAS, robust_sigmas
from capsule_pose_ros.training.frames import MIN_FRAMES, PosedFrames

# Velocities are measured over this long on each side of a frame.
HALF_SPAN_NS = 50_000_000
# Errors that drift look a little like a delay, by chance.
MIN_EXPLAINED_SHARE = 0.05


def retimed(frames: PosedFrames, rows: np.ndarray, cameras_T_world: np.ndarray) -> PosedFrames:
    """The same frames with better delays and truth. The map puts those of `rows` at `cameras_T_world` (n, 3, 4)."""
    mapped, delays_ns = frames.select(rows), np.array(frames.delays_ns)
    poses = (Pose.from_matrix(matrix).inverse() for matrix in cameras_T_world)
    misses = error_vectors(Trajectory.from_poses(mapped.truth.stamps_ns, poses), mapped.truth)
    after, before = (_truth_at(mapped, delays_ns + shift_ns) for shift_ns in (-HALF_SPAN_NS, HALF_SPAN_NS))
    velocities = error_vectors(after, before) / (2e-9 * HALF_SPAN_NS)
    for number in np.flatnonzero(np.bincount(mapped.run_numbers) >= MIN_FRAMES):
        own = mapped.run_numbers == number
        sigmas = robust_sigmas(misses[own])
        own &= (lengths(misses) < 2 * LABEL_OUTLIER_SIGMAS * sigmas).all(axis=1)
        delay_s, share = fit_delay(velocities[own] / sigmas.repeat(3), misses[own] / sigmas.repeat(3))
        delays_ns[number] += round(delay_s * 1e9) if share > MIN_EXPLAINED_SHARE else 0
    return replace(frames, truth=_truth_at(frames, delays_ns), delays_ns=delays_ns.tolist())


def _truth_at(frames: PosedFrames, delays_ns: np.ndarray) -> Trajectory:
    """A frame keeps a pose even if the delay takes it just past the end of the truth, or into a gap."""
    positions_m, quats_xyzw = np.empty((len(frames), 3)), np.empty((len(frames), 4))
    for number, truth in enumerate(frames.run_truths):
        own = frames.run_numbers == number
        poses = truth.bridged(frames.truth.stamps_ns[own] - delays_ns[number])
        positions_m[own], quats_xyzw[own] = poses.positions_m, poses.quats_xyzw
    return Trajectory(frames.truth.stamps_ns, positions_m, quats_xyzw)
