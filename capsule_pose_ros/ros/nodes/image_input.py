"""The images that `pose_node` gets: raw or compressed, from one camera or two, over DDS or from its own process."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sensor_msgs.msg import CompressedImage, Image

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import frame_from_message, stamp_ns
from capsule_pose_ros.ros.native_image import TakenImage, take_image
from capsule_pose_ros.ros.node import PatientSubscription, take
from capsule_pose_ros.ros.nodes.graph_node import DIAGNOSTICS_PERIOD_S, GraphNode
from capsule_pose_ros.ros.nodes.pairing import EYES, LEFT, Pair, Pairing
from capsule_pose_ros.ros.parameters import PoseParameters

# How long an image waits for the other camera's. A 720p image takes up to 3 ms to arrive.
TWIN_WAIT_S = 0.01
# An image that seems to have been longer on its way may come from a host whose clock differs.
MAX_TRANSIT_S = 0.005
Message: TypeAlias = TakenImage | Image | CompressedImage
Picture: TypeAlias = Message | np.ndarray


class ImageInput:
    """Hands each frame to `on_frame`. The right camera's images count while `is_stereo` says so.

    `is_familiar` tells that the frame continues the stream of the one before: same publisher, no other beside it.
    `skipped` counts the left images that newer ones have replaced since that frame. `transit_s` is how long the newest
    image took from its publisher.
    """

    def __init__(
        self, node: GraphNode[PoseParameters], on_frame: Callable[[Pair], None], is_stereo: Callable[[], bool]
    ) -> None:
        self.is_familiar, self.skipped, self.transit_s = False, 0, 0.0
        self._on_frame, self._is_stereo = on_frame, is_stereo
        self._last: Message | None = None
        self._pairing = Pairing[Picture]()
        self._wait = node.every(TWIN_WAIT_S, self._give_up)
        self._wait.cancel()
        self._eyes = [_Eye(node, topics.IMAGES[eye], partial(self._on_message, eye)) for eye in EYES]
        self._transport = node.every(DIAGNOSTICS_PERIOD_S, self._choose_transport)

    def leave_dds(self) -> None:
        """For a camera in this process, which calls `offer` itself."""
        self._transport.cancel()
        for eye in self._eyes:
            eye.subscription.close()

    def offer(self, eye: int, stamp: int, image: Picture) -> None:
        if not self._is_stereo():
            self._hand_over(Pair(stamp, image, None) if eye == LEFT else None)
        elif pair := self._pairing.offer(eye, stamp, image):
            self._wait.cancel()
            self._hand_over(pair)
        elif self._wait.is_canceled():
            self._wait.reset()

    def rehearse(self) -> None:
        """Goes through the steps by which the last image came in, unless that means unpacking it."""
        self._is_stereo()
        if isinstance(self._last, TakenImage) and self._eyes[LEFT].subscription.publishers:
            with suppress(InputError):
                _bgr(self._last.read_again())

    def _on_message(self, eye: int, image: Message, skipped: int | None, sent_ns: int) -> None:
        self.transit_s = min(max((time.time_ns() - sent_ns) * 1e-9, 0.0), MAX_TRANSIT_S)
        self._last = image
        self.is_familiar &= skipped is not None
        self.skipped += (skipped or 0) * (eye == LEFT)
        self.offer(eye, stamp_ns(image.header.stamp), image)

    def _give_up(self) -> None:
        self._wait.cancel()
        self._hand_over(self._pairing.give_up())

    def _hand_over(self, pair: Pair | None) -> None:
        if pair:
            self.is_familiar &= not self.skipped
            self._on_frame(pair)
            self.is_familiar, self.skipped = True, 0

    def _choose_transport(self) -> None:
        for eye in self._eyes:
            eye.choose_transport()


class _Eye:
    """Gives each image to `on_image`, with the number that were skipped and the publisher's time of sending.

    That number is None if another publisher may have sent the image.
    """

    def __init__(
        self, node: GraphNode[PoseParameters], topic: str, on_image: Callable[[Message, int | None, int], None]
    ) -> None:
        self._node, self._topic, self._on_image = node, node.resolve_topic_name(topic), on_image
        self._subscribe(self._wants_compressed())

    def choose_transport(self) -> None:
        if self._wants_compressed() != self._is_compressed:
            self.subscription.close()
            self._node.rivals.forget(self._watched)
            self._subscribe(not self._is_compressed)

    def _wants_compressed(self) -> bool:
        """With `auto`, compressed images are taken while nobody publishes raw ones."""
        transport, count = self._node.settings.image_transport, self._node.count_publishers
        if transport == "auto":
            return not count(self._topic) and count(f"{self._topic}/compressed") > 0
        return transport == "compressed"

    def _subscribe(self, compressed: bool) -> None:
        kind, self._watched = (CompressedImage, f"{self._topic}/compressed") if compressed else (Image, self._topic)
        self._is_compressed, self._note, self._number = compressed, self._node.rivals.watch(self._watched), 0
        taker = take if compressed else take_image
        self.subscription = PatientSubscription(self._node, kind, self._watched, self._on_message, 1, taker=taker)

    def _on_message(self, image: Message, info: Mapping[str, Any]) -> None:
        self._note(info)
        last, self._number = self._number, info["publication_sequence_number"] or 0
        is_same = 0 < last < self._number and self.subscription.publishers == 1
        self._on_image(image, self._number - last - 1 if is_same else None, info["source_timestamp"])


def decode(pair: Pair, camera: CameraModel, right: RightCamera | None) -> tuple[Frame, str]:
    """The frame, and what is wrong with one of two cameras. A left image that is missing becomes a black one."""
    if right is None:
        return Frame(pair.stamp_ns, _bgr(pair.left)), ""
    images: list[np.ndarray | None] = []
    problems = []
    for name, picture, lens in (("left", pair.left, camera), ("right", pair.right, right.camera)):
        try:
            if picture is None:
                raise InputError("none comes with the other camera's stamp. Check that both run, and in step")
            if (image_bgr := _bgr(picture)).shape[:2] != (lens.height, lens.width):
                raise InputError(f"the calibration is for {lens.width}x{lens.height}. Calibrate at the images' size")
            images.append(image_bgr)
        except InputError as error:
            images.append(None)
            problems.append(f"no usable {name} image: {error}")
    if len(problems) == len(images):
        raise InputError("; ".join(problems))
    left_bgr = np.zeros((camera.height, camera.width, 3), np.uint8) if images[0] is None else images[0]
    return Frame(pair.stamp_ns, left_bgr, images[1]), "".join(problems)


def _bgr(picture: object) -> np.ndarray:
    return picture if isinstance(picture, np.ndarray) else frame_from_message(picture).image_bgr
