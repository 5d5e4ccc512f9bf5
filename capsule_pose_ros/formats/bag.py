"""ROS 1 and ROS 2 bags, read as a stream of messages without ROS."""

from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.bag_storage import find_storage, is_ros1
from capsule_pose_ros.formats.messages import pose_row, stamp_ns
from capsule_pose_ros.formats.pose_rows import is_pose, trajectory_from_rows

TF_TYPE = "tf2_msgs/msg/TFMessage"
STAMPED_POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
    "nav_msgs/msg/Odometry",
)
POSE_TYPES = (*STAMPED_POSE_TYPES, TF_TYPE)
_REPAIRS = {".db3": "sqlite3 FILE .recover", ".mcap": "mcap recover"}
_SAME_LAYOUT = {"tf/msg/tfMessage": TF_TYPE}


@dataclass(frozen=True, eq=False)
class BagPoses:
    frame_id: str
    trajectory: Trajectory


class Bag:
    """`types` and `counts` describe the topics that have messages. No file stays open between reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files = find_storage(path)
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        for file in self._files:
            with _reading(file.path):
                for (name, kind), count in file.counts().items():
                    self.types[name] = _SAME_LAYOUT.get(kind, kind)
                    self.counts[name] += count
        if not self.counts:
            raise InputError(f"{path} holds no messages. Record it again.")

    def topics(self, types: Collection[str], ending: str = "") -> list[str]:
        """The topics of those types, or only those that are `ending` in some namespace."""
        names = sorted(name for name, kind in self.types.items() if kind in types)
        return [name for name in names if not ending or f"/{name}".endswith("/" + ending.lstrip("/"))]

    def pick(self, what: str, option: str, candidates: list[str], wanted: str | None = None) -> str:
        """The one topic among `candidates` that is meant. `what` and `option` word the error."""
        if not candidates:
            found = ", ".join(sorted(self.types)[:12]) + (", ..." if len(self.types) > 12 else "")
            raise InputError(f"{self.path} has no {what} topic, only {found}. Record one.")
        matches = [name for name in candidates if not wanted or name.lstrip("/") == wanted.lstrip("/")]
        if len(matches) != 1:
            cause = f"has no {what} topic {wanted}" if wanted else f"has {len(matches)} {what} topics"
            raise InputError(f"{self.path} {cause}. Choose one with {option}: {', '.join(candidates)}.")
        return matches[0]

    def messages(self, topic: str) -> Iterator[Any]:
        """In the order of recording. A header that was never stamped gets the time of recording."""
        for file in self._files:
            ros1 = is_ros1(file.path)
            store = _typestore(ros1)
            deserialize = store.deserialize_ros1 if ros1 else store.deserialize_cdr
            with _reading(file.path):
                for _, recorded_ns, data in file.records([topic]):
                    message = deserialize(data, self.types[topic])
                    if hasattr(message, "header") and not stamp_ns(message.header.stamp):
                        message.header.stamp.sec, message.header.stamp.nanosec = divmod(recorded_ns, 10**9)
                    yield message

    def poses(self, topic: str, child_frame_id: str | None = None) -> BagPoses:
        """A topic's poses by their own stamps, less those that mark a lost body. On TF, those of one child frame."""
        stamps_ns, rows, parents = array("q"), array("d"), set()
        is_tf = self.types[topic] == TF_TYPE
        for message in self._transforms(topic, child_frame_id) if is_tf else self.messages(topic):
            pose = message.transform if hasattr(message, "transform") else getattr(message.pose, "pose", message.pose)
            if is_pose(row := pose_row(pose)):
                stamps_ns.append(stamp_ns(message.header.stamp))
                rows.extend(row)
                parents.add(message.header.frame_id.lstrip("/"))
        if not parents:
            raise InputError(f"{self.path} has no valid pose on {topic}. Check that the body was tracked.")
        if len(parents) > 1:
            raise InputError(
                f"{self.path} mixes the frames {', '.join(sorted(parents))} on {topic}. Use another topic."
            )
        return BagPoses(parents.pop(), trajectory_from_rows(stamps_ns, rows))

    def _transforms(self, topic: str, child_frame_id: str | None) -> Iterator[Any]:
        children, wanted = set(), (child_frame_id or "").lstrip("/")
        for message in self.messages(topic):
            for transform in message.transforms:
                children.add(child := transform.child_frame_id.lstrip("/"))
                if child == wanted or not wanted:
                    yield transform
        if wanted not in children if wanted else len(children) > 1:
            cause = f"has no frame {wanted}" if wanted else f"has {len(children)} frames"
            raise InputError(f"{self.path} {cause} on {topic}. Choose one with --body: {', '.join(sorted(children))}.")


@cache
def _typestore(ros1: bool) -> Typestore:
    """Only standard types are ever read, so a bag's own definitions, which may be absent or unparsable, are not."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    if TF_TYPE not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_TYPE))
    return store


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Damage surfaces as the error of whichever parser or decompressor meets it, and they share no base class."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        repair = _REPAIRS.get(path.suffix, "rosbag reindex" if is_ros1(path) else "ros2 bag reindex")
        cause = str(error).rstrip(".") or type(error).__name__
        raise InputError(f"{path} cannot be read: {cause}. Copy it again, or repair it with `{repair}`.") from None
