"""Images through the C library, and through rclpy where that cannot be used, against rclpy's own messages."""

import gc
import os
import weakref

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from sensor_msgs.msg import Image

from capsule_pose_ros.formats.messages import frame_from_message
from capsule_pose_ros.ros import native_image
from capsule_pose_ros.ros.messages import byte_array, header, image_message
from capsule_pose_ros.ros.native_image import TakenImage, publish_image, take_image
from capsule_pose_ros.ros.node import take

STAMP_NS = 1_700_000_000_123_456_789
IMAGE_BGR = np.random.default_rng(0).integers(0, 256, (300, 500, 3), np.uint8)[:, :401]


@pytest.fixture(params=[True, False], ids=["native", "rclpy"])
def link(lab, request, monkeypatch):
    """A publisher and a subscription that nothing else takes from, and whether the C library serves."""
    if not request.param:
        monkeypatch.setattr(native_image, "_library", lambda: None)
    elif os.environ.get("ROS_DISTRO", "jazzy") != "jazzy" and not native_image._library():
        pytest.skip("this ROS lays an Image out differently")
    node = lab.other_node("images")
    publisher, subscription = node.publisher(Image, "image"), node.subscribe(Image, "image", lambda _: None, 10)
    lab.wait(publisher.get_subscription_count)
    return publisher, subscription, request.param


@pytest.mark.parametrize("frame_id", ["", "estómago"])
def test_rclpy_takes_what_we_publish(lab, link, frame_id):
    publisher, subscription, _ = link
    publish_image(publisher, STAMP_NS, frame_id, IMAGE_BGR)
    assert lab.wait(lambda: take(subscription))[0] == image_message(header(STAMP_NS, frame_id), IMAGE_BGR)


def test_we_take_what_rclpy_publishes(lab, link):
    publisher, subscription, is_native = link
    assert take_image(subscription) is None
    deep = Image(height=2, width=3, encoding="mono16", is_bigendian=1, step=7, data=byte_array(bytes(range(14))))
    for number, sent in enumerate([deep, Image()], 1):
        publisher.publish(sent)
        image, info = lab.wait(lambda: take_image(subscription))
        assert isinstance(image, TakenImage) == is_native and bytes(image.data) == bytes(sent.data)
        for name in "height", "width", "encoding", "is_bigendian", "step":
            assert getattr(image, name) == getattr(sent, name)
        assert info["publication_sequence_number"] == number
        assert 0 < info["source_timestamp"] <= info["received_timestamp"]


def test_the_pixels_last_as_long_as_a_frame_and_no_longer(lab, link):
    publisher, subscription, is_native = link
    frames, owners = [], []
    for number in range(4):
        publisher.publish(image_message(header(STAMP_NS + number, ""), IMAGE_BGR + number))
        image = lab.wait(lambda: take_image(subscription))[0]
        frames.append(frame_from_message(image))
        owners += [weakref.ref(image._owner)] if is_native else []
    del image
    assert not gc.isenabled() and all(owner() for owner in owners)
    assert [each.stamp_ns - STAMP_NS for each in frames] == [0, 1, 2, 3]
    assert all(np.array_equal(each.image_bgr, IMAGE_BGR + number) for number, each in enumerate(frames))
    frames.clear()
    assert not any(owner() for owner in owners)
