"""The calibration that `pose_node` gets on `camera/camera_info`, and on the topics beside it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Float64

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import camera_from_info, is_rectified, right_camera_from_infos
from capsule_pose_ros.ros.cdr import STAMP
from capsule_pose_ros.ros.node import LATCHED, Inbox, best_effort
from capsule_pose_ros.ros.nodes.graph_node import GraphNode

NO_INFO = "no camera/camera_info has arrived. Publish the camera's calibration beside its images"
NOT_CALIBRATED = "the camera is not calibrated. Run `capsule-pose calibrate camera`, and pass calibration:=FILE"
LOOK_PERIOD_S = 0.5


class CalibrationInput:
    """Hands each new calibration to `use`, which may raise InputError. `problem` is empty while the last one is in use.

    A fault in the right camera's calibration is a `right_problem`, and leaves the left camera to work alone.
    """

    def __init__(self, node: GraphNode[Any], use: Callable[[CameraModel, RightCamera | None], None]) -> None:
        self.problem, self.right_problem = NO_INFO, ""
        self._node, self._use = node, use
        self._is_rectified = is_rectified(node.resolve_topic_name(topics.IMAGE))
        self._infos = [_Info(node, topic) for topic in topics.CAMERA_INFOS]
        self._readout_s = 0.0
        self._used: tuple[bytes, bytes, float] = b"", b"", 0.0
        node.subscribe(Float64, topics.READOUT, self._on_readout, LATCHED)
        node.every(LOOK_PERIOD_S, self._look)

    def update(self) -> None:
        """A calibration comes with every image, so it is decoded only when more than its stamp has changed."""
        left, right = self._infos[0].newest(), self._infos[1].newest()
        news = left[STAMP.size :], right[STAMP.size :], self._readout_s
        if news == self._used or not left or self._node.rivals.problem():
            return
        self._used = news
        try:
            info = deserialize_message(left, CameraInfo)
            if camera := camera_from_info(info, self._is_rectified):
                self._use(replace(camera, readout_s=self._readout_s), self._right_camera(info, right))
            self.problem = "" if camera else NOT_CALIBRATED
        except InputError as error:
            self.problem = str(error)

    def _right_camera(self, left: CameraInfo, cdr: bytes) -> RightCamera | None:
        try:
            info = deserialize_message(cdr, CameraInfo) if cdr else None
            right = info and right_camera_from_infos(left, info, self._is_rectified)
            self.right_problem = "the right camera is not calibrated" if info and not right else ""
        except InputError as error:
            right, self.right_problem = None, str(error)
        return replace(right, camera=replace(right.camera, readout_s=self._readout_s)) if right else None

    def _on_readout(self, readout: Float64) -> None:
        self._readout_s = readout.data if abs(readout.data) < 1 else 0.0

    def _look(self) -> None:
        for info in self._infos:
            info.look_for_latched()
        self.update()


class _Info:
    def __init__(self, node: GraphNode[Any], topic: str) -> None:
        self._node, self._topic, self._cdr, self._is_latched = node, topic, b"", False
        self._note = node.rivals.watch(topic, allow_idle=True)
        self._inbox = Inbox(node, CameraInfo, topic, best_effort(1))

    def newest(self) -> bytes:
        for cdr, info in self._inbox.take():
            self._cdr = cdr
            self._note(info)
        return self._cdr

    def look_for_latched(self) -> None:
        """A calibration that was published once takes a latched subscription, which most cameras would refuse."""
        if self.newest() or self._is_latched:
            return
        publishers = self._node.get_publishers_info_by_topic(self._node.resolve_topic_name(self._topic))
        if any(each.qos_profile.durability == LATCHED.durability for each in publishers):
            self._node.subscribe(CameraInfo, self._topic, self._keep, LATCHED, raw=True)
            self._is_latched = True

    def _keep(self, cdr: bytes) -> None:
        self._cdr = cdr
