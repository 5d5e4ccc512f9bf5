"""Writes a graph's images, calibration and motion capture to a bag."""

import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag_writer import FLUSH_PERIOD_S, BagWriter
from capsule_pose_ros.ros.cadence import Cadence, Rate
from capsule_pose_ros.ros.cdr import stamp_ns
from capsule_pose_ros.ros.launch.graph import Graph
from capsule_pose_ros.ros.node import LATCHED, PatientSubscription, best_effort
from capsule_pose_ros.ros.nodes.mounting import mounting_message
from capsule_pose_ros.ros.origin import NO_ORIGIN, Origin, OriginWatch
from capsule_pose_ros.ros.parameters import MocapParameters, in_namespace
from capsule_pose_ros.ros.rivals import SETTLE_S, is_named, node_name
from capsule_pose_ros.ros.tools.monitor import RECORDING_ENDED, Monitor

# Two seconds or more of each stream, for when the disk stalls.
IMAGE_QUEUE, POSE_QUEUE = 100, 1000
# Messages are held this long after the first image, to see which image topics there are.
CHOICE_S = 0.4
MOCAP_PATIENCE_S = 5.0
MIN_FREE_BYTES = 200_000_000
# A restarted node passes for a second publisher for a moment. A conflict that lasts longer than this is real.
MAX_CONFLICT_S = 3 * SETTLE_S


class Recorder(Monitor):
    """The bag begins with the first image, so a camera that never works leaves nothing behind."""

    def __init__(self, folder: Path, graph: Graph, settings: MocapParameters) -> None:
        super().__init__("recorder", graph.options.namespace)
        self._folder, self._graph = folder, graph
        self._bag: BagWriter | None = None
        self._first_image_s: float | None = None
        self._image_topic, self._right_topic = topics.IMAGES
        self._rates: dict[str, Rate] = defaultdict(Rate)
        self._cadences: dict[str, Cadence] = defaultdict(Cadence)
        self._held: deque[tuple[str, type, int, bytes]] = deque(maxlen=POSE_QUEUE)
        mounting = mounting_message(in_namespace(settings, self.get_namespace()))
        self._latched = {"/tf_static": (TFMessage, mounting)}
        self._origins = OriginWatch(self)
        self._senders: dict[str, tuple[str, Origin]] = {}
        self._conflict, self._swap, self._conflict_since_s = "", "", 0.0

        # Without a rig's calibration, Motive's rigid body is not the capsule, and must not be recorded as its truth.
        self._with_truth = bool(settings.rig) or "://" not in settings.mocap
        # The graph's own settings: for the simulator, it leaves out the phantom that the user's may name.
        mocap = graph.nodes.get("mocap_node")
        self._body_topics = (
            topics.RAW_BODIES[: 1 + bool(mocap.phantom_body)] if isinstance(mocap, MocapParameters) else ()
        )
        self._streams: dict[str, PatientSubscription] = {}
        for topic in (topics.LATENCY, topics.READOUT):
            self.subscribe(Float64, topic, partial(self._on_latched, topic), LATCHED, raw=True)
        self._seen = ""
        if "pose_node" in graph.nodes:
            self.subscribe(Float64, topics.COVERAGE, self._on_coverage, best_effort(1))
        self.every(FLUSH_PERIOD_S, self._tend)
        self.every(1.0, self._print_line)

    @property
    def frames(self) -> int:
        return self._rates[self._image_topic].total

    @property
    def elapsed_s(self) -> float:
        return 0.0 if self._first_image_s is None else time.monotonic() - self._first_image_s

    @property
    def must_end(self) -> bool:
        """The source has ended, or another publisher has come to stay."""
        is_lasting = bool(self._conflict) and time.monotonic() - self._conflict_since_s > MAX_CONFLICT_S
        return is_lasting or (self.message("camera_node") == RECORDING_ENDED and not self.awaits_mocap)

    @property
    def awaits_mocap(self) -> bool:
        """A tracker that has only just been found must not make a short recording fail."""
        is_heard = all(self._rates[topic].total for topic in self._body_topics)
        return 0 < self.elapsed_s < MOCAP_PATIENCE_S and not is_heard

    def finish(self) -> str:
        """Closes the bag, and describes it."""
        if self._first_image_s is None:
            cause = (
                self._conflict
                or self.message("camera_node")
                or (self._origins.current() is None and NO_ORIGIN)
                or f"nobody publishes {self.resolve_topic_name(topics.IMAGE)}"
            )
            raise InputError(f"No image arrived, so nothing was recorded: {cause}")
        (self._bag or self._open()).close()
        if self._conflict:
            raise InputError(f"{self._conflict}. {self._folder} has the {self._counts()} from before that.")
        for topic in self._body_topics:
            if not self._rates[topic].total:
                raise InputError(
                    f"{self._folder} has {self.frames} frames but no {topic}: {self.message('mocap_node')}"
                )
        return f"Recorded {self._counts()} in {self._folder}{self._seen and f', with {self._seen}'}."

    def _subscribe_to_streams(self) -> None:
        kinds = dict.fromkeys(topics.CAMERA_INFOS, CameraInfo) | dict.fromkeys(topics.IMAGES, Image)
        kinds |= {f"{topic}/compressed": CompressedImage for topic in topics.IMAGES}
        kinds |= dict.fromkeys(
            [*topics.RAW_BODIES, topics.TRUTH] if self._with_truth else topics.RAW_BODIES, PoseStamped
        )
        self._streams = {
            topic: PatientSubscription(
                self,
                kind,
                topic,
                partial(self._on_message, topic, kind, self.rivals.watch(topic)),
                POSE_QUEUE if kind is PoseStamped else IMAGE_QUEUE,
                raw=True,
            )
            for topic, kind in kinds.items()
        }

    def _on_latched(self, topic: str, cdr: bytes) -> None:
        self._latched[topic] = Float64, cdr

    def _on_coverage(self, share: Float64) -> None:
        self._seen = f"{share.data:.0%} of the mapped wall seen"

    def _on_message(
        self, topic: str, kind: type, note: Callable[[Mapping[str, Any]], None], cdr: bytes, info: Mapping[str, Any]
    ) -> None:
        note(info)
        if not self._is_unmixed(topic):
            return
        self._cadences[topic].add(stamp_ns(cdr) * 1e-9)
        self._rates[topic].count()
        if topic in (topics.IMAGE, topics.COMPRESSED_IMAGE):
            self._first_image_s = self._first_image_s or time.monotonic()
        # A reader judges stamps by the times of arrival, so those must not include a wait for the disk.
        self._held.append((topic, kind, info["received_timestamp"] or time.time_ns(), cdr))
        if self._bag:
            self._write(self._bag)

    def _is_unmixed(self, topic: str) -> bool:
        """Whether this topic still has the one sender, and the images the one origin, with which the bag began."""
        publishers, origin = self.get_publishers_info_by_topic(self.resolve_topic_name(topic)), self._origin()
        # Asked last, so that a second publisher that has just come never passes for one that replaces the first.
        self._note_conflict()
        if self._conflict or origin is None:
            return False
        for sender in ((node_name(each), origin) for each in publishers if is_named(each)):
            if self._senders.setdefault(topic, sender) != sender:
                first, now = (f"{name} ({each.value})" for name, each in (self._senders[topic], sender))
                self._swap = self._conflict = f"{topic} came from {first}, and now comes from {now}"
        return not self._conflict

    def _origin(self) -> Origin | None:
        """Another driver's images can arrive before this graph's own camera has started."""
        origin = self._origins.current()
        return None if origin is Origin.OTHER_DRIVER and "camera_node" in self._graph.nodes else origin

    def _note_conflict(self) -> None:
        if not self._conflict:
            self._conflict_since_s = time.monotonic()
        self._conflict = self._swap or self.rivals.problem()

    def _open(self) -> BagWriter:
        """Keeps the camera's own JPEGs if it has them. Another node's may be compressed anew, and so come second."""
        endings = ["/compressed", ""] if "camera_node" in self._graph.nodes else ["", "/compressed"]
        kept = []
        for topic in topics.IMAGES:
            # A right camera that has yet to start is expected to send what the left one does.
            endings.sort(key={each: not self._rates[topic + each].total for each in endings}.__getitem__)
            kept.append(topic + endings[0])
            self._streams.pop(topic + endings[1]).close()
            self.rivals.forget(topic + endings[1])
        self._image_topic, self._right_topic = kept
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
        self._note_conflict()
        # A recording plays once it has a subscriber. By then its first frames must have an origin and poses.
        has_mocap = not self._body_topics or self.count_publishers(self.resolve_topic_name(topics.RAW_CAPSULE))
        if not self._streams and has_mocap and self._origin():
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
        if rights := self._rates[self._right_topic].total:
            text += f", {rights} of the right camera"
        if self._body_topics:
            samples, dropouts = self._rates[topics.RAW_CAPSULE].total, self._cadences[topics.RAW_CAPSULE].gaps
            text += f" and {samples} mocap samples ({dropouts} dropouts)"
        return text

    def _print_line(self) -> None:
        if self._conflict:
            print(f"Not recording: {self._conflict}.", flush=True)
        elif self._bag:
            free_gb = shutil.disk_usage(self._folder).free / 1e9
            print(
                f"{self.elapsed_s:4.0f} s  {self._counts()}  {free_gb:.1f} GB free  {self._seen}".rstrip(), flush=True
            )
        elif self._first_image_s is None:
            print("Waiting for the first image.", flush=True)


def _type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"
