"""Whether a recording covers its scene, or only one path through it."""

import numpy as np
from scipy.spatial import KDTree

from capsule_pose_ros.training.frames import PosedFrames

# A view counts as revisited by one this many frames away or more, and this close in radians and shares of the depth.
REVISIT_FRAMES = 60
REVISIT_DISTANCE = 0.8


def revisited_share(frames: PosedFrames, depth_m: float) -> float:
    """The share of the views that the recording shows a second time."""
    views = np.hstack([frames.truth.positions_m / depth_m, frames.truth.rotations.as_matrix()[:, :, 2]])
    neighbours = KDTree(views).query_ball_point(views[::10], REVISIT_DISTANCE)
    return float(
        np.mean([np.abs(np.array(rows) - 10 * i).max() >= REVISIT_FRAMES for i, rows in enumerate(neighbours)])
    )
