"""ROS messages as core values. Only fields are read, so rclpy's messages and those from a bag both serve."""

import re
from typing import Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.camera_yaml import checked_camera
from capsule_pose_ros.formats.encodings import decode_image, decode_mosaic
from capsule_pose_ros.formats.image import decode_compressed
from capsule_pose_ros.formats.pose_rows import pose_from_row
from capsule_pose_ros.formats.stereo import checked_right_camera, rectified_T_camera


def stamp_ns(stamp: Any) -> int:
    return stamp.sec * 10**9 + stamp.nanosec


def frame_from_message(message: Any) -> Frame:
    """From an Image or a CompressedImage."""
    if hasattr(message, "encoding"):
        size = message.width, message.height, message.step
        image_bgr = decode_image(message.data, *size, message.encoding, bool(message.is_bigendian))
    elif pattern := bayer_pattern(message):
        image_bgr = decode_mosaic(message.data, pattern)
    else:
        image_bgr = decode_compressed(message.data)
    return Frame(stamp_ns(message.header.stamp), image_bgr)


def bayer_pattern(message: Any) -> str | None:
    """The encoding that a CompressedImage's format names, as in `bayer_rggb8; png compressed`, if it is a mosaic."""
    found = re.search(r"bayer_[rgb]{4}\d+", message.format.lower())
    return found[0] if found else None


def is_rectified(image_topic: str) -> bool:
    """By ROS's convention, only the name says so: `image_rect`, `image_rect_color`, `rect/image` and the like."""
    parts = image_topic.lower().removesuffix("/compressed").split("/")[-2:]
    return any(word in ("rect", "rectified", "undistorted") for part in parts for word in part.split("_"))


def camera_from_info(info: Any, rectified: bool = False) -> CameraModel | None:
    """The camera of the images that go with this CameraInfo, binned and cropped as it says. None if uncalibrated.

    K and D describe the raw images, and P the `rectified` ones.
    """
    k, d, p = (info.k, info.d, info.p) if hasattr(info, "k") else (info.K, info.D, info.P)
    if k[0] == 0 and not (rectified and p[0]):
        return None
    if rectified and p[0] == 0:
        raise InputError("camera_info has no projection matrix P, which rectified images need. Use the raw images.")
    model, distortion = ("plumb_bob", ()) if rectified else (info.distortion_model, d)
    return checked_camera(
        "camera_info",
        info.width,
        info.height,
        np.reshape(p, (3, 4))[:, :3] if rectified else k,
        model,
        distortion,
        roi_xywh=(info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height),
        binning_xy=(info.binning_x, info.binning_y),
    )


def right_camera_from_infos(left: Any, right: Any, rectified: bool = False) -> RightCamera | None:
    """From the CameraInfo of both cameras. None if the right one is uncalibrated."""

    def place(info: Any) -> Pose:
        r, p = (info.r, info.p) if hasattr(info, "r") else (info.R, info.P)
        return rectified_T_camera("camera_info", None if rectified else r, p)

    camera = camera_from_info(right, rectified)
    return (
        checked_right_camera("The right camera_info", camera, place(left).inverse() @ place(right)) if camera else None
    )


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
