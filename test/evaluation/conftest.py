import numpy as np
import pytest

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory

START_NS = 1_700_000_000_123_456_789


@pytest.fixture
def helix():
    """200 poses at 10 Hz, about 2 mm apart."""
    poses = [
        Pose.from_rotvec([0.04 * np.cos(t), 0.04 * np.sin(t), 0.002 * t], [0.3 * np.sin(t), 0.2, 0.25 * t])
        for t in np.arange(200) / 20
    ]
    return Trajectory.from_poses(START_NS + np.arange(200) * 100_000_000, poses)
