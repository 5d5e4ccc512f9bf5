"""Steers a capsule along waypoints, and holds whenever its pose cannot be trusted.

    python examples/magnet_controller.py --ros-args -p world_frame_id:=sim_phantom -p waypoints_m:=[0.0,0.0,0.0]

It publishes the velocity that the magnet should give the capsule, along the world's axes. Zero means hold.
"""

import time
from contextlib import suppress
from typing import Any

import numpy as np
import rclpy
from geometry_msgs.msg import TwistStamped
from nav_msgs.msg import Odometry
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time

RATE_HZ = 50
GAIN_PER_S = 3.0
MAX_SPEED_M_S = 0.01
REACHED_M = 0.001
# 95% of a three-dimensional Gaussian lies within this many deviations along its longest axis.
SIGMAS_95 = 2.796


class MagnetController(Node):
    def __init__(self) -> None:
        super().__init__("magnet_controller")
        # The default is a rig's frame, so that neither the demo nor a recording can move a real magnet.
        self.world_frame_id = self.parameter("world_frame_id", "phantom")
        if "unscaled_map" in self.world_frame_id or "capsule_map" in self.world_frame_id:
            raise SystemExit(f"{self.world_frame_id} is not tied to the magnet. Give the map a prior, or use a model.")
        self.max_age_s = self.parameter("max_age_s", 0.1)
        self.max_bound_m = self.parameter("max_bound_m", 0.003)
        coordinates_m = self.parameter("waypoints_m", [0.0] * 3)
        if np.size(coordinates_m) % 3:
            raise SystemExit("waypoints_m needs x, y and z for each waypoint, as in [0.0,0.01,0.0].")
        self.waypoints_m = list(np.reshape(coordinates_m, (-1, 3)))
        self.odometry: Odometry | None = None
        self.received_s = 0.0
        self.state = ""

        newest_only = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(Odometry, "capsule/odometry", self.remember, newest_only)
        self.commands = self.create_publisher(TwistStamped, "magnet/velocity", 1)
        # Commands come from a steady timer, not from poses: it is when poses stop that the magnet must be told.
        self.create_timer(1 / RATE_HZ, self.steer, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def parameter(self, name: str, default: Any) -> Any:
        """Typed dynamically, so that 1 serves for 1.0."""
        return self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True)).value

    def remember(self, odometry: Odometry) -> None:
        self.odometry, self.received_s = odometry, time.monotonic()

    def reason_to_hold(self) -> str | None:
        if self.odometry is None:
            return "no pose has come"
        if self.odometry.header.frame_id != self.world_frame_id:
            return f"the pose is in {self.odometry.header.frame_id}, not {self.world_frame_id}"
        # By name, since a node that was killed and restarted is listed twice for a while.
        senders = self.get_publishers_info_by_topic(self.resolve_topic_name("capsule/odometry"))
        if len({(each.node_namespace, each.node_name) for each in senders}) > 1:
            return "two nodes publish poses"
        age_s = (self.get_clock().now() - Time.from_msg(self.odometry.header.stamp)).nanoseconds * 1e-9
        # The second test holds when the clock stands still, as simulated time does at the end of a bag.
        if abs(age_s) > self.max_age_s or time.monotonic() - self.received_s > self.max_age_s:
            return f"the pose is too old; max_age_s ({self.max_age_s}) must cover the camera's latency too"
        variance = np.linalg.eigvalsh(np.reshape(self.odometry.pose.covariance, (6, 6))[:3, :3])[-1]
        if not 0 < SIGMAS_95**2 * variance <= self.max_bound_m**2:
            return "the pose is too uncertain"
        return None

    def steer(self) -> None:
        command = TwistStamped()
        command.header.stamp, command.header.frame_id = self.get_clock().now().to_msg(), self.world_frame_id
        if not (reason := self.reason_to_hold()):
            position, linear = self.odometry.pose.pose.position, command.twist.linear
            offset_m = self.waypoints_m[0] - (position.x, position.y, position.z)
            distance_m = np.linalg.norm(offset_m)
            velocity_m_s = GAIN_PER_S * offset_m / max(GAIN_PER_S * distance_m / MAX_SPEED_M_S, 1)
            linear.x, linear.y, linear.z = velocity_m_s.tolist()
            if distance_m < REACHED_M and len(self.waypoints_m) > 1:
                del self.waypoints_m[0]
        self.commands.publish(command)

        state = f"holding: {reason}" if reason else f"steering to {self.waypoints_m[0].tolist()}"
        if state != self.state:
            self.state = state
            self.get_logger().info(state)


if __name__ == "__main__":
    # rclpy's own handler would shut ROS down under a running callback.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with suppress(KeyboardInterrupt):
        rclpy.spin(MagnetController())
