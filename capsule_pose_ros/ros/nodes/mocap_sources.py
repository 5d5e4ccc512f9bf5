"""Where `mocap_node` gets its rigid bodies: Motive, PoseStamped topics or TF. Each is read in batches."""

import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace

from geometry_msgs.msg import PoseStamped, TransformStamped
from rclpy.exceptions import InvalidTopicNameException
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.devices.natnet_client import NatNetClient
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.formats.pose_rows import is_pose
from capsule_pose_ros.formats.tf_tree import LIVE_FRAMES, TfTree
from capsule_pose_ros.ros.cdr import Row, read_pose_stamped, stamped_rows
from capsule_pose_ros.ros.node import Inbox, best_effort
from capsule_pose_ros.ros.nodes.graph_node import GraphNode
from capsule_pose_ros.ros.nodes.truth import StampScreen
from capsule_pose_ros.ros.parameters import MocapParameters

# Two seconds of a fast tracker.
QUEUE = 500
# Connecting to Motive takes several questions and answers, which should not each wait for a batch.
GREETING_PERIOD_S = 0.02
# The nodes that send a chain's links are found one by one, and until the last is, the root is not the world.
ROOT_SETTLE_S = 1.0

# Takes the body's number (0 for the capsule, 1 for the phantom), a stamp, and a pose that is tracked.
Sink = Callable[[int, int, Row], None]


class MotiveSource:
    def __init__(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        settings, self._sink = node.settings, sink
        self._client = NatNetClient(
            settings.mocap, _bodies(settings.body, settings), settings.up_axis, settings.interface
        )
        node.closing.callback(self._client.close)
        self._greeting = node.every(GREETING_PERIOD_S, self.read)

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

    def read(self) -> None:
        """The kernel stamps packets as they arrive, so reading them in batches costs no accuracy."""
        samples = self._client.poll(0)
        if samples:
            self._greeting.cancel()
        elif self._greeting.is_canceled() and self._client.problem:
            self._greeting.reset()
        for sample in samples:
            for body, row in enumerate(sample.rows):
                if row:
                    self._sink(body, sample.stamp_ns, row)


class TopicSource:
    def __init__(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        settings, self._sink, self._rivals = node.settings, sink, node.rivals
        names = _bodies(topics.SOURCE_TRUTH if settings.mocap == "auto" else settings.mocap, settings)
        self._notes = [node.rivals.watch(name) for name in names]
        self._inboxes = [Inbox(node, PoseStamped, name, best_effort(QUEUE)) for name in names]
        for name in names:
            if node.resolve_topic_name(name) == node.resolve_topic_name(topics.TRUTH):
                raise InputError(f"{name} is what mocap_node publishes. Give the tracker's own topic, or remap it.")
        self.problem = f"no tracked poses arrive on {' and '.join(names)}"

    def describe(self) -> dict[str, object]:
        return {}

    def read(self) -> None:
        samples = []
        for body, (inbox, note) in enumerate(zip(self._inboxes, self._notes, strict=True)):
            for message, info in inbox.take():
                note(info)
                samples.append((body, read_pose_stamped(message)))
        if not self._rivals.problem():
            for body, (stamp, _, row) in samples:
                if is_pose(row):
                    self._sink(body, stamp, row)


class TfSource:
    """The bodies' frames in the root of their TF tree, through all static and moving links."""

    def __init__(self, node: GraphNode[MocapParameters], sink: Sink) -> None:
        settings, self._sink = node.settings, sink
        if not settings.body:
            raise InputError(f"mocap:={settings.mocap} needs the capsule's TF frame. Add body:=FRAME.")
        self._frames, self._tree = _bodies(settings.body, settings), TfTree(live=True)
        self._screens: defaultdict[str, StampScreen[TransformStamped]] = defaultdict(StampScreen)
        self._root, self._root_since_s = "", 0.0
        self.problem = self._silence = f"no transforms to {' and '.join(self._frames)} arrive on {settings.mocap}"
        latched = QoSProfile(depth=QUEUE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._inbox = Inbox(node, TFMessage, settings.mocap, best_effort(QUEUE))
        node.subscribe(TFMessage, f"{settings.mocap}_static", lambda each: self._tree.add(each, static=True), latched)

    def describe(self) -> dict[str, object]:
        return {"tf_root": self._root or None}

    def _on_transforms(self, message: TFMessage) -> None:
        if len(self._screens) > LIVE_FRAMES:
            self._screens.clear()
        offers = (
            self._screens[each.child_frame_id].offer(stamp_ns(each.header.stamp), each) for each in message.transforms
        )
        self._tree.add(SimpleNamespace(transforms=[each for passed in offers for _, each in passed]))

    def read(self) -> None:
        for message, _ in self._inbox.take():
            self._on_transforms(deserialize_message(message, TFMessage))
        try:
            root = self._tree.root(self._frames[0])
            if root != self._root:
                self._root, self._root_since_s = root, time.monotonic()
            tracks = [self._tree.take(frame, root) for frame in self._frames]
        except InputError as error:
            self.problem = str(error)
            return
        self.problem = f"{self._silence}, or a link between there and {root} has stopped"
        if time.monotonic() > self._root_since_s + ROOT_SETTLE_S:
            for body, track in enumerate(tracks):
                for stamp, row in stamped_rows(track):
                    self._sink(body, stamp, row)


def open_source(node: GraphNode[MocapParameters], sink: Sink) -> MotiveSource | TopicSource | TfSource:
    """A topic called `tf` carries transforms, and any other carries poses."""
    mocap = node.settings.mocap
    if mocap.lower() == "none":
        raise InputError("mocap_node has nothing to do with mocap:=none. Give natnet://HOST, or a topic.")
    try:
        return (MotiveSource if "://" in mocap else TfSource if mocap.split("/")[-1] == "tf" else TopicSource)(
            node, sink
        )
    except InvalidTopicNameException as error:
        raise InputError(f"{error}\nGive `mocap` as natnet://HOST, or as a topic.") from None


def _bodies(capsule: str, settings: MocapParameters) -> list[str]:
    return [capsule, settings.phantom_body] if settings.phantom_body else [capsule]
