import time

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from std_msgs.msg import Empty


def test_timers_wait_when_a_node_asks_and_messages_do_not(lab):
    node, ticks = lab.node, []
    publisher = node.publisher(Empty, "urgent")
    node.timers_wait_until_s = time.monotonic() + 1000
    node.every(0.001, lambda: ticks.append(None))
    heard = lab.listen(Empty, "urgent")
    lab.wait(lambda: publisher.publish(Empty()) or len(heard) > 10)
    assert not ticks
    node.timers_wait_until_s = time.monotonic() + 0.05
    lab.wait(lambda: ticks)
