"""Finds a second publisher on a topic that must have only one."""

import hashlib
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from rclpy.node import Node
from rclpy.topic_endpoint_info import TopicEndpointInfo
from rclpy.validate_topic_name import validate_topic_name

from capsule_pose_ros.core.errors import InputError

# A new node usually knows the running ones after this long. On a busy machine it can take seconds.
DISCOVERY_S = 1.0
# An input is trusted again once it has come from a single publisher for this long: three frames of a slow camera.
SETTLE_S = 1.0
# The first bytes of an endpoint's id name its process.
PROCESS_ID_BYTES = 12
REMEDY = "Stop one, or give each graph a namespace:=NAME"

# Discovery lists a publisher under this name until its node has introduced itself, which can take seconds.
NAME_UNKNOWN = "_NODE_NAME_UNKNOWN_"


def is_named(publisher: TopicEndpointInfo) -> bool:
    return publisher.node_name != NAME_UNKNOWN


def node_name(publisher: TopicEndpointInfo) -> str:
    if not is_named(publisher):
        return "a node whose name has yet to arrive"
    return f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}"


class Rivals:
    """Watches the topics that a node publishes, and those that it takes in."""

    def __init__(self, node: Node) -> None:
        self._node, self._started_s = node, time.monotonic()
        self._outputs: dict[str, str] = {}
        self._inputs: dict[str, _Input] = {}
        self._locks = ExitStack()

    def claim(self, topics: Iterable[str], captions: Mapping[str, str]) -> None:
        """Raises if a topic has a publisher already. `captions` adds topics that stand for something else.

        Call it before this node publishes them, so that a latecomer never disturbs a running graph.
        """
        self._outputs = {name: name for name in map(self._node.resolve_topic_name, topics)} | dict(captions)
        taken = [topic for topic in self._outputs if not self._lock(topic)]
        time.sleep(max(self._started_s + DISCOVERY_S - time.monotonic(), 0))
        for topic, caption in self._outputs.items():
            if (publishers := self._node.get_publishers_info_by_topic(topic)) or topic in taken:
                owner = _names(publishers) or "a node on this machine"
                raise InputError(f"{caption} is published already, by {owner}. Two graphs must not mix. {REMEDY}.")

    def refuse(self, topics: Iterable[str]) -> None:
        """As `claim`, for nodes that this process is about to start."""
        with self._locks:
            self.claim(topics, {})
        self._outputs = {}

    def watch(self, topic: str, allow_idle: bool = False) -> Callable[[Mapping[str, Any]], None]:
        """The result is to be called with the message info of each message that one subscription takes.

        With `allow_idle`, one node may have several publishers, as long as only one of them sends.
        """
        validate_topic_name(topic)
        topic = self._node.resolve_topic_name(topic)
        self._inputs[topic] = _Input(self._node, topic, allow_idle)
        return self._inputs[topic].note

    def forget(self, topic: str) -> None:
        self._inputs.pop(self._node.resolve_topic_name(topic), None)

    def problem(self) -> str:
        """Names a topic that has a second publisher, and its publishers. Empty while there is none."""
        problems = [each.problem() for each in self._inputs.values()]
        for topic, caption in self._outputs.items():
            if self._node.count_publishers(topic) > 1:
                problems.append(_describe(caption, self._node.get_publishers_info_by_topic(topic)))
        return next(filter(None, problems), "")

    def _lock(self, topic: str) -> bool:
        """Settles it at once among this machine's nodes. Linux frees an abstract socket when its process ends."""
        name = hashlib.sha1(f"{self._node.context.get_domain_id()} {topic}".encode()).hexdigest()
        try:
            self._locks.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0capsule_pose_{name}")
        except OSError:
            return False
        return True


class _Input:
    """DDS lists a killed publisher for 20 s more, so its restarted node must not be taken for a second publisher.

    Processes of the same node name therefore count as one while the messages' sequence numbers only rise.
    """

    def __init__(self, node: Node, topic: str, allow_idle: bool) -> None:
        self._node, self._topic, self._allow_idle = node, topic, allow_idle
        self._known: set[bytes] = set()
        self._sequence = -1
        self._problem, self._until_s = "", 0.0

    def note(self, info: Mapping[str, Any]) -> None:
        last, self._sequence = self._sequence, info["publication_sequence_number"] or -1
        if self._sequence <= last and len(publishers := self._node.get_publishers_info_by_topic(self._topic)) > 1:
            self._hold(publishers)

    def problem(self) -> str:
        # Counting takes a sixth of the time of listing, and this runs for every message.
        is_alone = self._node.count_publishers(self._topic) < 2
        publishers = [] if is_alone else self._node.get_publishers_info_by_topic(self._topic)
        ids = {bytes(each.endpoint_gid) for each in publishers}
        if len(ids) > 1:
            is_apart = len({each[:PROCESS_ID_BYTES] for each in ids}) == len(ids)
            may_be_one = len(set(map(node_name, publishers))) == 1 and (is_apart or self._allow_idle)
            if ids - self._known or not may_be_one:
                self._hold(publishers)
        self._known = ids
        return self._problem if time.monotonic() < self._until_s else ""

    def _hold(self, publishers: list[TopicEndpointInfo]) -> None:
        self._problem, self._until_s = _describe(self._topic, publishers), time.monotonic() + SETTLE_S


def _describe(caption: str, publishers: list[TopicEndpointInfo]) -> str:
    return f"{caption} has a second publisher ({_names(publishers)}). {REMEDY}"


def _names(publishers: list[TopicEndpointInfo]) -> str:
    return " and ".join(sorted(map(node_name, publishers)))
