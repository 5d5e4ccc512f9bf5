"""Which topics of a bag hold motion capture."""

from pathlib import Path

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag import POSE_TYPES, STAMPED_POSE_TYPES, Bag
from capsule_pose_ros.formats.poses import pick_pose_topic


def read_bag_mocap(
    path: Path, topic: str | None = None, body: str | None = None
) -> tuple[Trajectory, Trajectory | None]:
    """The raw poses of the capsule's markers and, if recorded, of the phantom's."""
    bag = Bag(path)
    if topic or body:
        topic = pick_pose_topic(bag, topic, body, "--pose-topic")
    else:
        topic = pick_mocap(bag, mocap_topics(bag, (topics.RAW_CAPSULE,)))
    return bag.poses(topic, body).trajectory, read_phantom(bag)


def pick_mocap(bag: Bag, candidates: list[str]) -> str:
    if not candidates and (others := bag.topics(POSE_TYPES)):
        raise InputError(
            f"{bag.path} has no motion capture topic. "
            f"If one of {', '.join(others)} holds the truth and not an estimate, name it with --pose-topic."
        )
    return bag.pick("motion capture", "--pose-topic", candidates)


def mocap_topics(bag: Bag, preferred: tuple[str, ...]) -> list[str]:
    """The first of `preferred` that is there, or else every pose topic that is not our own estimate or the phantom."""
    for ending in preferred:
        if names := bag.topics(STAMPED_POSE_TYPES, ending):
            return names
    names = bag.topics(STAMPED_POSE_TYPES)
    return [name for name in names if name not in phantom_topics(bag) and not bag.holds_estimates(name)]


def phantom_topics(bag: Bag) -> list[str]:
    return bag.topics(STAMPED_POSE_TYPES, topics.RAW_PHANTOM)


def read_phantom(bag: Bag) -> Trajectory | None:
    names = phantom_topics(bag)
    return bag.poses(bag.pick("phantom", "--pose-topic", names)).trajectory if names else None
