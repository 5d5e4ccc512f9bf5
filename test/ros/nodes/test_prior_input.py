import pytest

pytest.importorskip("rclpy")

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.ros.nodes.prior_input import check_keeps_its_name


def test_a_prior_in_another_frame_cannot_tie_a_map_to_the_rig():
    for harmless in "", "coil", "sim_phantom", "replay_phantom":
        check_keeps_its_name("coil", harmless)
    with pytest.raises(InputError, match="It is in coil, and world_frame_id is phantom"):
        check_keeps_its_name("coil", "phantom")
