"""A bag as frames, a camera and ground truth, like a run."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.bag import POSE_TYPES, STAMPED_POSE_TYPES, Bag, BagPoses
from capsule_pose_ros.formats.bag_camera import pick_images, read_camera_info, read_latency_ns, read_mounting
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.image import EncodedFrame, check_size_fits, compressed_size
from capsule_pose_ros.formats.messages import bayer_pattern, frame_from_message, is_rectified
from capsule_pose_ros.formats.poses import pick_pose_topic
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.formats.stamps import well_stamped
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID, REPLAY_PREFIX

_Read = TypeVar("_Read")


class BagRun:
    """Streams the frames; only the poses are held in memory.

    With a rig, the truth comes from the raw marker poses, and the image stamps lose the part of its latency that
    `camera_node` had not subtracted already. Without one, the poses are those of `capsule_link`, unless
    `body_T_camera` says otherwise, and nothing is shifted. The file `calibration` replaces the bag's own.
    """

    def __init__(
        self,
        path: Path,
        rig: Rig | None = None,
        image_topic: str | None = None,
        pose_topic: str | None = None,
        body: str | None = None,
        calibration: Path | None = None,
        body_T_camera: Pose | None = None,
    ) -> None:
        self.bag = Bag(path)
        self.image_topic = pick_images(self.bag, image_topic)
        self.skipped = 0
        self.right: RightCamera | None = None
        self._rig, self._wanted_topic, self._body, self._body_T_camera = rig, pose_topic, body, body_T_camera
        self.recorded_camera = None if calibration else read_camera_info(self.bag, self.image_topic)
        if calibration:
            self.recorded_camera = read_camera(calibration, self._frame_size, is_rectified(self.image_topic))

    def __len__(self) -> int:
        """The number of image messages. `frames` leaves out those that are damaged or have a bad stamp."""
        return self.bag.counts[self.image_topic]

    @property
    def camera(self) -> CameraModel:
        if self.recorded_camera is None:
            raise InputError(
                f"{self.bag.path} holds no calibration for {self.image_topic}. "
                "Make a run of it with `capsule-pose import --calibration FILE`."
            )
        return self.recorded_camera

    @cached_property
    def applied_latency_ns(self) -> int:
        """What `camera_node` had subtracted from the image stamps before they were recorded."""
        return read_latency_ns(self.bag, self.image_topic)

    @property
    def world_frame_id(self) -> str:
        """That of the scene, also if the bag was recorded from a replay of it."""
        if self._rig:
            return self._rig.world_frame_id
        return (self.has_truth and self._poses.frame_id.removeprefix(REPLAY_PREFIX)) or DEFAULT_WORLD_FRAME_ID

    @property
    def has_truth(self) -> bool:
        """False also where the bag has raw marker poses and no rig, or several topics and none was chosen."""
        names = self._pose_candidates()
        return bool(self._wanted_topic or self._body) or (len(names) == 1 and not self._needs_rig(names[0]))

    @property
    def has_poses(self) -> bool:
        return self.has_truth or bool(self._pose_candidates())

    @cached_property
    def pose_topic(self) -> str:
        if self._wanted_topic or self._body:
            return pick_pose_topic(self.bag, self._wanted_topic, self._body, "--pose-topic")
        topic = _pick_mocap(self.bag, self._pose_candidates())
        if self._rig and topic in self.bag.topics(POSE_TYPES, topics.TRUTH):
            raise InputError(
                f"{self.bag.path} has only {topic}, to which a rig is applied already. "
                f"Leave --rig out, or add --pose-topic {topic} if it holds raw marker poses."
            )
        return topic

    def truth(self) -> Trajectory:
        """The optical frame's pose, at the rate of the motion capture."""
        if self._rig:
            return self._rig.camera_trajectory(self._poses.trajectory, _read_phantom(self.bag))
        if self._needs_rig(self.pose_topic):
            raise InputError(
                f"{self.bag.path} holds the pose of the markers, not of the camera. "
                "Run `capsule-pose calibrate rig`, and give its result with --rig."
            )
        body_T_camera = self._body_T_camera or read_mounting(self.bag, self.image_topic)
        return self._poses.trajectory.transformed(body_T_new=body_T_camera)

    @property
    def has_phantom(self) -> bool:
        return bool(_phantom_topics(self.bag))

    def frames(self) -> Iterator[Frame]:
        return self._read_frames(_decoded)

    def stored_frames(self) -> Iterator[Frame | EncodedFrame]:
        """The same frames, but compressed ones as their own bytes, unless they are Bayer mosaics."""
        return self._read_frames(_stored)

    def _frame_size(self) -> tuple[int, int]:
        height, width = next(self.frames()).image_bgr.shape[:2]
        return width, height

    def _read_frames(self, read: Callable[[int, Any], tuple[_Read, tuple[int, int]]]) -> Iterator[_Read]:
        """`read` gives a message's frame at a stamp, and its size."""
        shift_ns = self.applied_latency_ns - self._rig.camera_latency_ns if self._rig else 0
        kept, cause = 0, ""
        for stamp_ns, _, message in well_stamped(self.bag.stamped(self.image_topic)):
            try:
                frame, size = read(stamp_ns + shift_ns, message)
            except InputError as error:
                cause = str(error)
                continue
            if self.recorded_camera:
                check_size_fits(f"{self.image_topic} in {self.bag.path}", size, self.recorded_camera)
            kept += 1
            yield frame
        self.skipped = len(self) - kept
        if not kept:
            raise InputError(f"{self.bag.path} has no usable image on {self.image_topic}. {cause}")

    @cached_property
    def _poses(self) -> BagPoses:
        return self.bag.poses(self.pose_topic, self._body)

    def _needs_rig(self, topic: str) -> bool:
        return not (self._rig or self._body_T_camera) and topic in self.bag.topics(POSE_TYPES, topics.RAW_CAPSULE)

    def _pose_candidates(self) -> list[str]:
        return _mocap_topics(
            self.bag, (topics.RAW_CAPSULE, topics.TRUTH) if self._rig else (topics.TRUTH, topics.RAW_CAPSULE)
        )


def read_bag_mocap(
    path: Path, topic: str | None = None, body: str | None = None
) -> tuple[Trajectory, Trajectory | None]:
    """The raw poses of the capsule's markers and, if recorded, of the phantom's."""
    bag = Bag(path)
    if topic or body:
        topic = pick_pose_topic(bag, topic, body, "--pose-topic")
    else:
        topic = _pick_mocap(bag, _mocap_topics(bag, (topics.RAW_CAPSULE,)))
    return bag.poses(topic, body).trajectory, _read_phantom(bag)


def _decoded(stamp_ns: int, message: Any) -> tuple[Frame, tuple[int, int]]:
    image_bgr = frame_from_message(message).image_bgr
    return Frame(stamp_ns, image_bgr), (image_bgr.shape[1], image_bgr.shape[0])


def _stored(stamp_ns: int, message: Any) -> tuple[Frame | EncodedFrame, tuple[int, int]]:
    if hasattr(message, "encoding") or bayer_pattern(message):
        return _decoded(stamp_ns, message)
    data = message.data.tobytes()
    return EncodedFrame(stamp_ns, data), compressed_size(data)


def _pick_mocap(bag: Bag, candidates: list[str]) -> str:
    if not candidates and (others := bag.topics(POSE_TYPES)):
        raise InputError(
            f"{bag.path} has no motion capture topic. "
            f"If one of {', '.join(others)} holds the truth and not an estimate, name it with --pose-topic."
        )
    return bag.pick("motion capture", "--pose-topic", candidates)


def _mocap_topics(bag: Bag, preferred: tuple[str, ...]) -> list[str]:
    """The first of `preferred` that is there, or else every pose topic that is not our own estimate or the phantom."""
    for ending in preferred:
        if names := bag.topics(STAMPED_POSE_TYPES, ending):
            return names
    names = bag.topics(STAMPED_POSE_TYPES)
    return [name for name in names if name not in _phantom_topics(bag) and not bag.holds_estimates(name)]


def _phantom_topics(bag: Bag) -> list[str]:
    return bag.topics(STAMPED_POSE_TYPES, topics.RAW_PHANTOM)


def _read_phantom(bag: Bag) -> Trajectory | None:
    names = _phantom_topics(bag)
    return bag.poses(bag.pick("phantom", "--pose-topic", names)).trajectory if names else None
