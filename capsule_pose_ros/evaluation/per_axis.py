"""Errors along and about each axis, as Turan et al. (arXiv 1705.05435) report them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.core.trajectory import Trajectory

AXES = ("x", "y", "z", "roll", "pitch", "yaw")


@dataclass(frozen=True, eq=False)
class AxisErrors:
    """Absolute `errors` (n, 6) and the truth's `ranges` (6,), in the order of `AXES`, in metres and radians."""

    errors: np.ndarray
    ranges: np.ndarray

    @property
    def percents(self) -> np.ndarray:
        """(n, 6). The paper does not define its percentages; ours are of the truth's range on that axis."""
        return 100 * self.errors / self.ranges


def axis_errors(estimate: Trajectory, truth: Trajectory) -> AxisErrors:
    """Row by row. The angles are the capsule's (REP 103), taken about the truth's mean orientation and wrapped."""
    camera_R_link = Rotation.from_matrix(LINK_T_OPTICAL.rotation).inv()
    mean_R_world = (truth.rotations * camera_R_link).mean().inv()
    estimated, true = (
        np.hstack([each.positions_m, (mean_R_world * each.rotations * camera_R_link).as_euler("xyz")])
        for each in (estimate, truth)
    )
    errors = estimated - true
    errors[:, 3:] = (errors[:, 3:] + np.pi) % (2 * np.pi) - np.pi
    return AxisErrors(np.abs(errors), np.ptp(true, axis=0))
