"""Our serialized messages against rclpy's reading of them, for frame ids of every alignment."""

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.messages import header, image_message, pose_message, tf_message

STAMP_NS = 1_700_000_000_123_456_789
POSE = Pose.from_rotvec([0.1, -0.2, 0.3], [2.0, -1.0, 0.5])


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "abcd", "phantom", "sim_phantom", "estómago"])
def test_rclpy_reads_what_we_write_and_we_read_what_it_writes(frame_id):
    pose, row, rng = pose_message(STAMP_NS, frame_id, POSE), cdr.row_of(POSE), np.random.default_rng(0)
    assert deserialize_message(cdr.pose_stamped(STAMP_NS, frame_id, row), PoseStamped) == pose
    assert cdr.read_pose_stamped(serialize_message(pose)) == (STAMP_NS, frame_id, tuple(row))
    assert cdr.stamp_ns(cdr.restamped(serialize_message(pose), 7)) == 7
    assert deserialize_message(cdr.float64(0.25), Float64).data == 0.25
    path = cdr.path(frame_id, [(STAMP_NS, row)] * 3)
    assert deserialize_message(path, Path) == Path(header=pose.header, poses=[pose] * 3)

    links = cdr.transforms(STAMP_NS, (frame_id, "odom", row), (frame_id, "b", row))
    expected = [tf_message(pose, child).transforms[0] for child in ("odom", "b")]
    assert deserialize_message(links, TFMessage).transforms == expected

    image_bgr = rng.integers(0, 256, (5, 14, 3), np.uint8)[:, :7]
    image = deserialize_message(cdr.image(STAMP_NS, frame_id, image_bgr), Image)
    assert image == image_message(header(STAMP_NS, frame_id), image_bgr)

    covariances, twist = rng.random((2, 6, 6)), np.arange(6.0)
    written = cdr.odometry(STAMP_NS, (frame_id, "link"), row, covariances[0], (twist, covariances[1]))
    odometry = deserialize_message(written, Odometry)
    assert (odometry.header, odometry.child_frame_id, odometry.pose.pose) == (pose.header, "link", pose.pose)
    assert (odometry.twist.twist.linear.y, odometry.twist.twist.angular.z) == (1, 5)
    assert np.array_equal([odometry.pose.covariance, odometry.twist.covariance], covariances.reshape(2, 36))
