"""The fit to the truth, for poses that know neither the world frame nor, from one camera, its scale."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory

# A path narrower than this share of its length leaves the turn about its own line to noise.
MIN_WIDTH_SHARE = 0.02
# On such a path, the axes of a pose count as points at this share of its length.
AXIS_SHARE = 0.1


def spans_a_plane(positions_m: np.ndarray) -> bool:
    if len(positions_m) < 3:
        return False
    length, width, _ = np.linalg.svd(positions_m - positions_m.mean(axis=0), compute_uv=False)
    return bool(width > max(MIN_WIDTH_SHARE * length, 1e-12))


def fit_similarity(
    estimate: Trajectory, truth: Trajectory, rigid: bool = False, may_be_straight: bool = False
) -> tuple[Pose, float]:
    """`truth_T_estimate` and the scale applied before it that bring the positions closest, row by row (Umeyama).

    The scale of a `rigid` fit is 1. If the path `may_be_straight`, the orientations settle the turn about its line.
    """
    true_centre_m, centre_m = truth.positions_m.mean(axis=0), estimate.positions_m.mean(axis=0)
    true_offsets_m, offsets_m = truth.positions_m - true_centre_m, estimate.positions_m - centre_m
    vectors = true_offsets_m, offsets_m
    for name, positions_m in (("true", truth.positions_m), ("estimated", estimate.positions_m)):
        if spans_a_plane(positions_m):
            continue
        if not may_be_straight:
            raise InputError(
                f"Cannot align: the {len(positions_m)} {name} positions lie on one straight line, which leaves the "
                "rotation about it open. Score a path that turns, or leave out --align."
            )
        vectors = _with_axes(truth, true_offsets_m), _with_axes(estimate, offsets_m)
    rotation = Rotation.align_vectors(*vectors)[0].as_matrix()
    scale = 1.0 if rigid else float(np.sum(true_offsets_m * (offsets_m @ rotation.T)) / np.sum(offsets_m**2))
    return Pose(rotation, true_centre_m - scale * rotation @ centre_m), scale


def _with_axes(path: Trajectory, offsets_m: np.ndarray) -> np.ndarray:
    """Each pose's three axes count as three more points, near enough to leave the line's direction to the positions."""
    length_m = np.sqrt(np.square(offsets_m).sum(axis=1).mean()) + 1e-12
    return np.vstack([offsets_m / length_m, AXIS_SHARE * path.rotations.as_matrix().transpose(0, 2, 1).reshape(-1, 3)])


def apply_similarity(trajectory: Trajectory, new_T_old: Pose, scale: float) -> Trajectory:
    return replace(trajectory, positions_m=scale * trajectory.positions_m).transformed(new_T_old)
