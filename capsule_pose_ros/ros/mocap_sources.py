"""Where `mocap_node` gets its rigid bodies: Motive, PoseStamped topics or TF."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.exceptions import InvalidTopicNameException
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.devices.natnet_client import NatNetClient
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import pose_from_message, stamp_ns
from capsule_pose_ros.ros.graph_node import GraphNode
from capsule_pose_ros.ros.node import best_effort
from capsule_pose_ros.ros.parameters import MocapParameters

# Packets are stamped as they arrive, so reading several at a time costs no accuracy.
POLL_PERIOD_S = 0.02
QUEUE = 100

# Takes the body's number (0 for the capsule, 1 for the phantom), a stamp, and a pose that is tracked.
Sink = Callable[[int, int, Pose], None]


class MotiveSource:
    def __init__(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        settings = node.settings
        self._client = NatNetClient(
            settings.mocap, _bodies(settings.body, settings), settings.up_axis, settings.interface
        )
        node.start_worker(partial(self._receive, node, sink))

    @property
    def problem(self) -> str:
        return self._client.problem or "Motive does not track the rigid body. Check that its markers are in view"

    def describe(self) -> dict[str, object]:
        client, server = self._client, self._client.server
        return {
            "natnet_version": server and ".".join(map(str, server.version[:2])),
            "bodies": ", ".join(client.body_names.values()) or None,
            "clock_drift_ppm": server and client.clock.drift * 1e6,
            "damaged_packets": client.damaged,
        }

    def _receive(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        with closing(self._client):
            while not node.stopping.wait(POLL_PERIOD_S):
                for sample in self._client.poll(0):
                    for body, pose in enumerate(sample.poses):
                        if pose:
                            sink(body, sample.stamp_ns, pose)


class TopicSource:
    """From a topic called `tf`, the transforms to the bodies' frames. Any other topic carries poses."""

    def __init__(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        settings, self._sink = node.settings, sink
        if settings.mocap.lower() == "none":
            raise InputError("mocap_node has nothing to do with mocap:=none. Give natnet://HOST, or a topic.")
        topic = topics.SOURCE_TRUTH if settings.mocap == "auto" else settings.mocap
        self._frames = _bodies(settings.body, settings)
        try:
            if topic.rpartition("/")[2] == "tf":
                if not settings.body:
                    raise InputError(f"mocap:={topic} needs the capsule's TF frame. Add body:=FRAME.")
                node.subscribe(TFMessage, topic, self._on_transforms, best_effort(QUEUE))
                self.problem = f"no transforms to {' and '.join(self._frames)} arrive on {topic}"
                return
            names = _bodies(topic, settings)
            for body, name in enumerate(names):
                subscription = node.subscribe(PoseStamped, name, partial(self._on_pose, body), best_effort(QUEUE))
                if subscription.topic_name == node.resolve_topic_name(topics.TRUTH):
                    raise InputError(f"{name} is what mocap_node publishes. Give the tracker's own topic, or remap it.")
            self.problem = f"no tracked poses arrive on {' and '.join(names)}"
        except InvalidTopicNameException as error:
            raise InputError(f"{error}\nGive `mocap` as natnet://HOST, or as a topic.") from None

    def describe(self) -> dict[str, object]:
        return {}

    def _on_pose(self, body: int, message: PoseStamped) -> None:
        self._offer(body, message.header, message.pose)

    def _on_transforms(self, message: TFMessage) -> None:
        for transform in message.transforms:
            if transform.child_frame_id in self._frames:
                self._offer(self._frames.index(transform.child_frame_id), transform.header, transform.transform)

    def _offer(self, body: int, head: Any, message: Any) -> None:
        if pose := pose_from_message(message):
            self._sink(body, stamp_ns(head.stamp), pose)


def _bodies(capsule: str, settings: MocapParameters) -> list[str]:
    return [capsule, settings.phantom_body] if settings.phantom_body else [capsule]
