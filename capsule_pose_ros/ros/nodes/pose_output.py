"""Publishes an estimate as `capsule/pose`, `capsule/odometry` and TF, and announces a move of the map."""

import math

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.estimate import Localization, MapEvent, Reason
from capsule_pose_ros.formats import topics
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.messages import header, status_message
from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.ros.nodes.deadline import Deadline
from capsule_pose_ros.ros.nodes.graph_node import GraphNode
from capsule_pose_ros.ros.nodes.mounting import Mounting, mounting_message
from capsule_pose_ros.ros.nodes.stamps import HiddenDelay
from capsule_pose_ros.ros.parameters import PoseParameters

SPEED_UNKNOWN = "the camera's latency is not subtracted, and it takes a second pose to know the motion within it"
TOO_FAST = (
    "the camera's latency is not subtracted, and the motion within it exceeds the tolerances. "
    "Run `capsule-pose calibrate rig`, and give camera_node rig:=FILE"
)
# The first pose after a gap has no velocity: it goes out as zero, with a variance that makes every filter ignore it.
UNKNOWN_TWIST = np.zeros(6), 1e6 * np.eye(6)
# An event is sent once, and the first can come before a subscriber has been discovered.
EVENTS = QoSProfile(depth=10, durability=LATCHED.durability)


class PoseOutput:
    def __init__(self, node: GraphNode[PoseParameters]) -> None:
        self._node, self._settings = node, node.settings
        settings = node.settings
        self._mounting, self._deadline = Mounting(settings), Deadline(settings.deadline_s)
        self._floor = np.diag(np.repeat([settings.position_sigma_floor_m, settings.rotation_sigma_floor_rad], 3) ** 2)
        self._advertise()
        self._events = node.publisher(DiagnosticArray, topics.EVENT, EVENTS)
        self._tf = node.publisher(TFMessage, "/tf") if settings.publish_tf and settings.publish_pose_tf else None
        if settings.publish_tf:
            node.publisher(TFMessage, "/tf_static", LATCHED).publish(mounting_message(settings))

    def publish(
        self, estimate: Localization, localizer: Localizer, world_frame_id: str, delay: HiddenDelay | None
    ) -> cdr.Row | str:
        """The pose that went out, or why none did. The mounting's lever and the `delay` widen the covariance."""
        if estimate.fix is None:
            return estimate.reason.value
        stamp_ns, settings, tolerances = estimate.stamp_ns, self._settings, localizer.tolerances
        world_T_link, covariance = self._mounting.pose(estimate.fix)
        row = cdr.row_of(world_T_link)
        if not math.isfinite(sum(row)) or (self._mounting.has_lever and not tolerances.admit(covariance)):
            return Reason.UNCERTAIN.value
        # A move of the map is no motion of the capsule.
        odom_T_link = estimate.world_T_odom.inverse() @ world_T_link if localizer.explores else world_T_link
        if delay:
            if (motion := delay.covariance(stamp_ns, odom_T_link)) is None:
                return SPEED_UNKNOWN
            covariance = covariance + motion
            if not tolerances.admit(covariance):
                return TOO_FAST
        self._poses.publish(cdr.pose_stamped(stamp_ns, world_frame_id, row))

        twist, covariance = UNKNOWN_TWIST, covariance + self._floor
        if estimate.twist is not None and estimate.twist_covariance is not None:
            twist = self._mounting.twist(estimate.twist, estimate.twist_covariance)
        self._odometry.publish(cdr.odometry(stamp_ns, (world_frame_id, settings.link_frame_id), row, covariance, twist))
        if self._tf and localizer.explores:
            drift = world_frame_id, settings.odom_frame_id, cdr.row_of(estimate.world_T_odom)
            smooth = settings.odom_frame_id, settings.link_frame_id, cdr.row_of(odom_T_link)
            self._tf.publish(cdr.transforms(stamp_ns, drift, smooth))
        elif self._tf:
            self._tf.publish(cdr.transforms(stamp_ns, (world_frame_id, settings.link_frame_id, row)))
        return row

    def announce(self, stamp_ns: int, world_frame_id: str, event: MapEvent) -> None:
        """Call it before the first pose that the event has changed."""
        name, values = self._node.get_fully_qualified_name(), {"event": event.name.lower()}
        status = status_message(name, DiagnosticStatus.OK, event.value, values)
        self._events.publish(DiagnosticArray(header=header(stamp_ns, world_frame_id), status=[status]))

    def follow_rate(self, stamp_ns: int, skipped: int) -> None:
        """Call it right after a frame. A publisher's deadline is fixed, and subscribers take a moment to reconnect."""
        if self._deadline.follow(stamp_ns, skipped):
            for publisher in (self._poses, self._odometry):
                self._node.destroy_publisher(publisher)
            self._advertise()
            self._node.get_logger().info(f"The deadline follows the camera, and is now {self._deadline.offered_s:g} s.")

    def _advertise(self) -> None:
        # A depth of one: a subscriber that fell behind is never sent a backlog of old poses.
        qos = QoSProfile(depth=1, deadline=Duration(seconds=self._deadline.offered_s))
        self._poses = self._node.publisher(PoseStamped, topics.POSE, qos)
        self._odometry = self._node.publisher(Odometry, topics.ODOMETRY, qos)
        self._node.show_in_force(deadline_s=self._deadline.offered_s)
