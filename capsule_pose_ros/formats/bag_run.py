"""A bag as frames, a camera and ground truth, like a run."""

import logging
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
from capsule_pose_ros.formats.bag import POSE_TYPES, Bag, BagPoses
from capsule_pose_ros.formats.bag_camera import (
    pick_images,
    read_camera_info,
    read_latency_ns,
    read_mounting,
    read_right_info,
    right_images,
)
from capsule_pose_ros.formats.bag_mocap import mocap_topics, phantom_topics, pick_mocap, read_phantom
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.image import EncodedFrame, check_size_fits, compressed_size
from capsule_pose_ros.formats.messages import bayer_pattern, frame_from_message, is_rectified
from capsule_pose_ros.formats.poses import pick_pose_topic
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.formats.stamps import well_stamped
from capsule_pose_ros.formats.stereo import read_right_camera, right_calibration_path, with_right
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID, REPLAY_PREFIX

_Read = TypeVar("_Read")


class BagRun:
    """Streams the frames; only the poses are held in memory.

    With a rig, the truth comes from the raw marker poses, and the image stamps lose the part of its latency that
    `camera_node` had not subtracted already. Without one, the poses are those of `capsule_link`, unless
    `body_T_camera` says otherwise, and nothing is shifted. The file `calibration` replaces the bag's own.

    If a `right_topic` comes with a stereo calibration, the bag has a `right` camera, and its frames have both images.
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
        self.right_topic = right_images(self.bag, self.image_topic)
        self.skipped, self._calibration = 0, calibration
        self._rig, self._wanted_topic, self._body, self._body_T_camera = rig, pose_topic, body, body_T_camera
        self.recorded_camera = None if calibration else read_camera_info(self.bag, self.image_topic)
        if calibration:
            self.recorded_camera = read_camera(calibration, self.frame_size, is_rectified(self.image_topic))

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
    def right(self) -> RightCamera | None:
        if not (self.right_topic and self.recorded_camera):
            return None
        try:
            if not (left_path := self._calibration):
                return read_right_info(self.bag, self.image_topic, self.right_topic)
            rectified = is_rectified(self.right_topic)
            return read_right_camera(left_path, right_calibration_path(left_path), self.frame_size, rectified)
        except InputError as error:
            # Two cameras need not be a stereo pair, and the left one is of use alone.
            logging.getLogger(__name__).warning("%s is left out. %s", self.right_topic, error)
            return None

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
        topic = pick_mocap(self.bag, self._pose_candidates())
        if self._rig and topic in self.bag.topics(POSE_TYPES, topics.TRUTH):
            raise InputError(
                f"{self.bag.path} has only {topic}, to which a rig is applied already. "
                f"Leave --rig out, or add --pose-topic {topic} if it holds raw marker poses."
            )
        return topic

    def truth(self) -> Trajectory:
        """The optical frame's pose, at the rate of the motion capture."""
        if self._rig:
            return self._rig.camera_trajectory(self._poses.trajectory, read_phantom(self.bag))
        if self._needs_rig(self.pose_topic):
            raise InputError(
                f"{self.bag.path} holds the pose of the markers, not of the camera. "
                "Run `capsule-pose calibrate rig`, and give its result with --rig."
            )
        body_T_camera = self._body_T_camera or read_mounting(self.bag, self.image_topic)
        return self._poses.trajectory.transformed(body_T_new=body_T_camera)

    @property
    def has_phantom(self) -> bool:
        return bool(phantom_topics(self.bag))

    def frames(self) -> Iterator[Frame]:
        return with_right(self.left_frames(), self.right_frames() if self.right else ())

    def left_frames(self) -> Iterator[Frame]:
        return self._read_frames(_decoded, self.image_topic, self.recorded_camera)

    def right_frames(self) -> Iterator[Frame]:
        return self._read_frames(_decoded, self.right_topic, self.right.camera if self.right else None)

    def stored_frames(self) -> Iterator[Frame | EncodedFrame]:
        """The same frames, but compressed ones as their own bytes, unless they are Bayer mosaics."""
        rights = self._read_frames(_stored, self.right_topic, self.right.camera) if self.right else ()
        return with_right(self._read_frames(_stored, self.image_topic, self.recorded_camera), rights)

    def frame_size(self) -> tuple[int, int]:
        height, width = next(self.left_frames()).image_bgr.shape[:2]
        return width, height

    def _read_frames(
        self, read: Callable[[int, Any], tuple[_Read, tuple[int, int]]], topic: str | None, camera: CameraModel | None
    ) -> Iterator[_Read]:
        """`read` gives a message's frame at a stamp, and its size."""
        shift_ns = self.applied_latency_ns - self._rig.camera_latency_ns if self._rig else 0
        kept, cause = 0, ""
        for stamp_ns, _, message in well_stamped(self.bag.stamped(topic) if topic else ()):
            try:
                frame, size = read(stamp_ns + shift_ns, message)
            except InputError as error:
                cause = str(error)
                continue
            if camera:
                check_size_fits(f"{topic} in {self.bag.path}", size, camera)
            kept += 1
            yield frame
        if topic == self.image_topic:
            self.skipped = len(self) - kept
            if not kept:
                raise InputError(f"{self.bag.path} has no usable image on {topic}. {cause}")

    @cached_property
    def _poses(self) -> BagPoses:
        return self.bag.poses(self.pose_topic, self._body)

    def _needs_rig(self, topic: str) -> bool:
        return not (self._rig or self._body_T_camera) and topic in self.bag.topics(POSE_TYPES, topics.RAW_CAPSULE)

    def _pose_candidates(self) -> list[str]:
        return mocap_topics(
            self.bag, (topics.RAW_CAPSULE, topics.TRUTH) if self._rig else (topics.TRUTH, topics.RAW_CAPSULE)
        )


def _decoded(stamp_ns: int, message: Any) -> tuple[Frame, tuple[int, int]]:
    image_bgr = frame_from_message(message).image_bgr
    return Frame(stamp_ns, image_bgr), (image_bgr.shape[1], image_bgr.shape[0])


def _stored(stamp_ns: int, message: Any) -> tuple[Frame | EncodedFrame, tuple[int, int]]:
    if hasattr(message, "encoding") or bayer_pattern(message):
        return _decoded(stamp_ns, message)
    data = message.data.tobytes()
    return EncodedFrame(stamp_ns, data), compressed_size(data)
