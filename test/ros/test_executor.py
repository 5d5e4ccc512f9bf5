import time

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from std_msgs.msg import Empty
from std_srvs.srv import Trigger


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


def test_messages_go_on_when_the_node_changes_during_a_request(lab):
    publisher, heard = lab.node.publisher(Empty, "urgent"), lab.listen(Empty, "urgent")

    def serve(_, reply):
        ticks = []
        lab.node.every(0.001, lambda: ticks.append(None))
        lab.wait(lambda: ticks)
        return reply

    lab.node.create_service(Trigger, "change", serve)
    lab.call(Trigger, "change")
    lab.wait(lambda: publisher.publish(Empty()) or heard)
