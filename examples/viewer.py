"""Shows each localized frame with its pose, through cv_bridge and tf_transformations as most subscribers do.

    python examples/viewer.py                                   # in a window
    python examples/viewer.py --ros-args -p save_to:=view.png   # without a screen

It needs only a stock ROS 2 install, so run it with the system's Python.
"""

import math
from collections import deque
from contextlib import suppress

import cv2
import rclpy
from cv_bridge import CvBridge
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image
from tf_transformations import euler_from_quaternion


class Viewer(Node):
    def __init__(self) -> None:
        super().__init__("viewer")
        self.save_to = self.declare_parameter("save_to", "").value
        self.bridge = CvBridge()
        self.images: deque[Image] = deque(maxlen=10)
        self.create_subscription(
            Image, "camera/image_raw", lambda image: self.images.append(image), qos_profile_sensor_data
        )
        self.create_subscription(PoseStamped, "capsule/pose", self.show, qos_profile_sensor_data)
        # Ctrl-C is noticed only when the node wakes.
        self.create_timer(0.2, lambda: None)

    def show(self, pose: PoseStamped) -> None:
        # A pose carries exactly the stamp of its image.
        image = next((image for image in self.images if image.header.stamp == pose.header.stamp), None)
        if image is None:
            return
        picture = self.bridge.imgmsg_to_cv2(image, "bgr8").copy()
        p, q = pose.pose.position, pose.pose.orientation
        lines = [
            "xyz " + " ".join(f"{metres * 1e3:.1f}" for metres in (p.x, p.y, p.z)) + " mm",
            "rpy " + " ".join(f"{math.degrees(a):.1f}" for a in euler_from_quaternion([q.x, q.y, q.z, q.w])) + " deg",
        ]
        for row, line in enumerate(lines, 1):
            cv2.putText(picture, line, (4, 16 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (255, 255, 255), 1, cv2.LINE_AA)
        if self.save_to:
            cv2.imwrite(self.save_to, picture)
        else:
            cv2.imshow("capsule", picture)
            cv2.waitKey(1)


if __name__ == "__main__":
    # rclpy's own handler would shut ROS down under a running callback.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with suppress(KeyboardInterrupt):
        rclpy.spin(Viewer())
