"""ROS messages as core values. Only fields are read, so rclpy's messages and those from a bag both serve."""

from dataclasses import replace
from typing import Any

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.camera_yaml import checked_camera
from capsule_pose_ros.formats.encodings import decode_image
from capsule_pose_ros.formats.image import check_size, decode_compressed
from capsule_pose_ros.formats.pose_rows import pose_from_row


def stamp_ns(stamp: Any) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def frame_from_message(message: Any) -> Frame:
    """From an Image or a CompressedImage."""
    if hasattr(message, "encoding"):
        size = message.width, message.height, message.step
        image_bgr = decode_image(message.data, *size, message.encoding, bool(message.is_bigendian))
    else:
        image_bgr = decode_compressed(message.data)
    return Frame(stamp_ns(message.header.stamp), image_bgr)


def camera_from_info(info: Any) -> CameraModel | None:
    """The camera of the images that go with this CameraInfo, binned and cropped as it says. None if uncalibrated."""
    matrix, distortion = (info.k, info.d) if hasattr(info, "k") else (info.K, info.D)
    if matrix[0] == 0:
        return None
    camera = checked_camera("camera_info", info.width, info.height, matrix, info.distortion_model, distortion)
    roi = info.roi
    if roi.width and roi.height:
        cx, cy = camera.cx - roi.x_offset, camera.cy - roi.y_offset
        camera = replace(camera, width=roi.width, height=roi.height, cx=cx, cy=cy)
    if info.binning_x > 1 or info.binning_y > 1:
        width, height = camera.width // max(info.binning_x, 1), camera.height // max(info.binning_y, 1)
        check_size(width, height, "The binned image of camera_info")
        camera = camera.resized(width, height)
    return camera


def pose_row(message: Any) -> tuple[float, ...]:
    """`x y z qx qy qz qw` of a geometry_msgs Pose or Transform."""
    p, q = (
        (message.position, message.orientation)
        if hasattr(message, "position")
        else (message.translation, message.rotation)
    )
    return p.x, p.y, p.z, q.x, q.y, q.z, q.w


def pose_from_message(message: Any) -> Pose | None:
    """From a geometry_msgs Pose or Transform. None where a driver marks a lost body by NaN or a zero quaternion."""
    return pose_from_row(pose_row(message))
