"""Writes a graph's images, calibration and motion capture to a bag."""

import shutil
import time
from collections import defaultdict, deque
from functools import partial
from pathlib import Path

from geometry_msgs.msg import PoseStamped
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag_writer import FLUSH_PERIOD_S, BagWriter
from capsule_pose_ros.ros.cadence import Cadence, Rate
from capsule_pose_ros.ros.graph import Graph
from capsule_pose_ros.ros.messages import SERIALIZED_STAMP
from capsule_pose_ros.ros.monitor import RECORDING_ENDED, Monitor
from capsule_pose_ros.ros.node import LATCHED, PatientSubscription
from capsule_pose_ros.ros.parameters import MocapParameters
from capsule_pose_ros.ros.pose_output import mounting_message

# Two seconds or more of each stream, for when the disk stalls.
IMAGE_QUEUE, POSE_QUEUE = 100, 1000
# Messages are held this long after the first image, to see which image topics there are.
CHOICE_S = 0.4
MIN_FREE_BYTES = 200_000_000


class Recorder(Monitor):
    """The bag begins with the first image, so a camera that never works leaves nothing behind."""

    def __init__(self, folder: Path, graph: Graph, settings: MocapParameters) -> None:
        super().__init__("recorder", graph.options.namespace)
        self._folder, self._graph = folder, graph
        self._bag: BagWriter | None = None
        self._first_image_s: float | None = None
        self._image_topic = topics.IMAGE
        self._rates: dict[str, Rate] = defaultdict(Rate)
        self._cadences: dict[str, Cadence] = defaultdict(Cadence)
        self._held: deque[tuple[str, type, int, bytes]] = deque(maxlen=POSE_QUEUE)
        self._latched = {"/tf_static": (TFMessage, serialize_message(mounting_message(settings)))}

        # Without a rig's calibration, Motive's rigid body is not the capsule, and must not be recorded as its truth.
        self._with_truth = bool(settings.rig) or "://" not in settings.mocap
        # The graph's own settings: for the simulator, it leaves out the phantom that the user's may name.
        mocap = graph.nodes.get("mocap_node")
        self._body_topics = (
            topics.RAW_BODIES[: 1 + bool(mocap.phantom_body)] if isinstance(mocap, MocapParameters) else ()
        )
        self._streams: dict[str, PatientSubscription] = {}
        self.subscribe(Float64, topics.LATENCY, self._on_latency, LATCHED, raw=True)
        self.every(FLUSH_PERIOD_S, self._tend)
        self.every(1.0, self._print_line)

    @property
    def frames(self) -> int:
        return self._rates[self._image_topic].total

    @property
    def elapsed_s(self) -> float:
        return 0.0 if self._first_image_s is None else time.monotonic() - self._first_image_s

    @property
    def source_has_ended(self) -> bool:
        return self.message("camera_node") == RECORDING_ENDED

    def finish(self) -> str:
        """Closes the bag, and describes it."""
        if self._first_image_s is None:
            cause = self.message("camera_node") or f"nobody publishes {self.resolve_topic_name(topics.IMAGE)}"
            raise InputError(f"No image arrived, so nothing was recorded: {cause}")
        (self._bag or self._open()).close()
        for topic in self._body_topics:
            if not self._rates[topic].total:
                raise InputError(
                    f"{self._folder} has {self.frames} frames but no {topic}: {self.message('mocap_node')}"
                )
        return f"Recorded {self._counts()} in {self._folder}."

    def _subscribe_to_streams(self) -> None:
        kinds = {topics.IMAGE: Image, topics.COMPRESSED_IMAGE: CompressedImage, topics.CAMERA_INFO: CameraInfo}
        kinds |= dict.fromkeys(
            [*topics.RAW_BODIES, topics.TRUTH] if self._with_truth else topics.RAW_BODIES, PoseStamped
        )
        self._streams = {
            topic: PatientSubscription(
                self,
                kind,
                topic,
                partial(self._on_message, topic, kind),
                POSE_QUEUE if kind is PoseStamped else IMAGE_QUEUE,
                raw=True,
            )
            for topic, kind in kinds.items()
        }

    def _on_latency(self, cdr: bytes) -> None:
        self._latched[topics.LATENCY] = Float64, cdr

    def _on_message(self, topic: str, kind: type, cdr: bytes) -> None:
        seconds, nanoseconds = SERIALIZED_STAMP.unpack_from(cdr)
        self._cadences[topic].add(seconds + nanoseconds * 1e-9)
        self._rates[topic].count()
        if topic in (topics.IMAGE, topics.COMPRESSED_IMAGE):
            self._first_image_s = self._first_image_s or time.monotonic()
        self._held.append((topic, kind, time.time_ns(), cdr))
        if self._bag:
            self._write(self._bag)

    def _open(self) -> BagWriter:
        """Keeps the camera's own JPEGs if it has them. Another node's may be compressed anew, and so come second."""
        preferred = (
            (topics.COMPRESSED_IMAGE, topics.IMAGE)
            if "camera_node" in self._graph.nodes
            else (topics.IMAGE, topics.COMPRESSED_IMAGE)
        )
        self._image_topic, other = sorted(preferred, key=lambda topic: not self._rates[topic].total)
        self._streams.pop(other).close()
        self._bag = BagWriter(self._folder)
        self._write(self._bag)
        return self._bag

    def _write(self, bag: BagWriter) -> None:
        while self._latched:
            topic, (kind, cdr) = self._latched.popitem()
            receive_ns = self._held[0][2] if self._held else time.time_ns()
            bag.write(self.resolve_topic_name(topic), _type_name(kind), receive_ns, cdr, latched=True)
        while self._held:
            topic, kind, receive_ns, cdr = self._held.popleft()
            if topic in self._streams:
                bag.write(self.resolve_topic_name(topic), _type_name(kind), receive_ns, cdr)

    def _tend(self) -> None:
        # Not before mocap_node has been discovered, or the first frames would have no poses.
        if not self._streams and (
            not self._body_topics or self.count_publishers(self.resolve_topic_name(topics.RAW_CAPSULE))
        ):
            self._subscribe_to_streams()
        if self.elapsed_s < CHOICE_S:
            return
        bag = self._bag or self._open()
        bag.flush()
        if shutil.disk_usage(self._folder).free < MIN_FREE_BYTES:
            bag.close()
            raise InputError(f"The disk is nearly full, so the recording ends. {self._folder} has {self._counts()}.")

    def _counts(self) -> str:
        text = f"{self.frames} frames ({self._cadences[self._image_topic].missing} dropped)"
        if self._body_topics:
            samples, dropouts = self._rates[topics.RAW_CAPSULE].total, self._cadences[topics.RAW_CAPSULE].gaps
            text += f" and {samples} mocap samples ({dropouts} dropouts)"
        return text

    def _print_line(self) -> None:
        if self._bag:
            free_gb = shutil.disk_usage(self._folder).free / 1e9
            print(f"{self.elapsed_s:4.0f} s  {self._counts()}  {free_gb:.1f} GB free", flush=True)
        elif self._first_image_s is None:
            print("Waiting for the first image.", flush=True)


def _type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
