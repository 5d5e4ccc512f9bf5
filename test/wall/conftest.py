import numpy as np
import pytest

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.vision.patches import Patches

RADIUS_M = 0.03


@pytest.fixture(scope="session")
def ball():
    """Noisy patches of two sizes on the inside of a sphere of 30 mm about the origin, each seen head-on."""
    rng, count = np.random.default_rng(0), 8000
    outwards = unit(rng.normal(size=(count, 3)))
    tilted = unit(outwards + rng.normal(0, 0.1, (count, 3)))
    across = unit(np.cross(tilted, rng.normal(size=(count, 3))))
    patches = Patches.blank(count)
    patches.points_m[:], patches.sights[:] = outwards * rng.normal(RADIUS_M, 1e-4, (count, 1)), outwards
    patches.axes_m[:] = np.stack([across, np.cross(tilted, across)], axis=1) * rng.choice([2e-4, 4e-4], (count, 1, 1))
    patches.qualities[:] = 0.6
    return patches
