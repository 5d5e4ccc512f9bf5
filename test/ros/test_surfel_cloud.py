import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from capsule_pose_ros.ros.map_messages import MAX_MESSAGE_BYTES
from capsule_pose_ros.ros.messages import header
from capsule_pose_ros.ros.surfel_cloud import MAX_SURFELS, read_surfel_cloud, surfel_cloud
from capsule_pose_ros.wall.surfels import Surfels


@pytest.mark.parametrize("count", [100, 3 * MAX_SURFELS])
def test_only_a_map_that_would_fill_the_shared_memory_is_thinned_and_all_over(count):
    numbers = np.arange(count, dtype=np.float32)
    points_m, colours_rgb = np.outer(numbers, [1, 0, 0]), np.zeros((count, 3), np.uint8)
    cloud = surfel_cloud(header(0, ""), Surfels(points_m, points_m, numbers, numbers, colours_rgb), 0.5)
    surfels, depth_m = read_surfel_cloud(cloud)
    assert len(cloud.data) <= MAX_MESSAGE_BYTES and (cloud.width, depth_m) == (min(count, MAX_SURFELS), 0.5)
    assert np.array_equal(surfels.points_m[:, 0], surfels.texels_m)
    assert np.diff([0, *surfels.texels_m, count]).max() <= 1 + count // MAX_SURFELS
