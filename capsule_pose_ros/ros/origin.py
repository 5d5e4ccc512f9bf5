"""Where the images come from. That decides the world frame, and whether their stamps can be trusted."""

from enum import Enum

from rclpy.subscription import Subscription
from std_msgs.msg import String

from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID, choose_world_frame, replay_frame
from capsule_pose_ros.ros.node import LATCHED, LeanNode
from capsule_pose_ros.ros.rivals import is_named

# The node of `ros2 bag play`.
BAG_PLAYER = "rosbag2_player"
LOOK_PERIOD_S = 0.2
NO_ORIGIN = "the images' publisher has not yet said who it is, and whether they are live. If that lasts, restart it"


class Origin(Enum):
    """From the least trusted to the most."""

    RECORDING = "recording"
    SIMULATION = "simulation"
    OTHER_DRIVER = "another driver"
    LIVE_UNMEASURED = "live, latency unmeasured"
    LIVE = "live"

    def world_frame_id(self, frame_id: str, model_frame_id: str = "") -> str:
        """`frame_id` is the one that a live camera would have. A recording takes the model's, whatever that is."""
        if self is Origin.RECORDING:
            return replay_frame(model_frame_id or frame_id)
        return choose_world_frame(frame_id, SIMULATED_WORLD_FRAME_ID if self is Origin.SIMULATION else None)


def origin_topic(node: LeanNode) -> str:
    """Beside the images, wherever they have been remapped to."""
    return f"{node.resolve_topic_name(topics.IMAGE).rpartition('/')[0]}/{topics.ORIGIN.rpartition('/')[2]}"


class OriginWatch:
    """Follows what `camera_node` says of its images.

    `camera_node` advertises its word before its images, so whoever gets an image knows that there is a word to await.
    """

    def __init__(self, node: LeanNode) -> None:
        self._node, self._topic = node, origin_topic(node)
        images = node.resolve_topic_name(topics.IMAGE)
        self._image_topics = images, f"{images}/compressed"
        self._speakers: set[bytes] = set()
        self._cameras: set[bytes] = set()
        self._words: set[str] = set()
        self._is_unnamed = False
        self._subscription: Subscription | None = None
        self._is_played, self._follows_clock = False, node.get_parameter("use_sim_time").value
        node.every(LOOK_PERIOD_S, self._look)

    def current(self, look: bool = True) -> Origin | None:
        """None until a new publisher has said what it is. Without a `look`, it is as a timer last found it."""
        if look:
            self._look()
        if self._is_played:
            return Origin.RECORDING
        if self._speakers:
            origin = next((each for each in Origin if each.value in self._words), None)
            return Origin.RECORDING if self._follows_clock and origin not in (None, Origin.SIMULATION) else origin
        if self._is_unnamed:
            return None
        return Origin.RECORDING if self._follows_clock else Origin.OTHER_DRIVER

    def _look(self) -> None:
        """A publisher that has left still counts until a new camera comes, since its last image may be in the queue."""
        publishers_of = self._node.get_publishers_info_by_topic
        speakers = {bytes(each.endpoint_gid) for each in publishers_of(self._topic)}
        cameras = {bytes(each.endpoint_gid): each for topic in self._image_topics for each in publishers_of(topic)}
        is_new, self._cameras = bool(cameras.keys() - self._cameras), set(cameras)
        self._is_unnamed = not all(map(is_named, cameras.values()))
        has_player = any(each.node_name.startswith(BAG_PLAYER) for each in cameras.values())
        self._is_played = has_player or (self._is_played and not is_new)
        if speakers - self._speakers or (len(self._words) > 1 and speakers and speakers != self._speakers):
            # Subscribing anew asks those that are alive for their word again.
            if self._subscription:
                self._node.destroy_subscription(self._subscription)
            words = self._words = set()
            self._subscription = self._node.subscribe(String, self._topic, lambda word: words.add(word.data), LATCHED)
        if speakers or is_new:
            self._speakers = speakers
