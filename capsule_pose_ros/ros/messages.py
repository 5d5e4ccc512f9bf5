"""Core values as ROS messages. `formats.messages` goes the other way."""

import array
from collections.abc import Mapping

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import PoseStamped, TransformStamped
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose


def header(stamp_ns: int, frame_id: str) -> Header:
    seconds, nanoseconds = divmod(int(stamp_ns), 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def pose_message(stamp_ns: int, frame_id: str, pose: Pose) -> PoseStamped:
    message = PoseStamped(header=header(stamp_ns, frame_id))
    position, orientation = message.pose.position, message.pose.orientation
    position.x, position.y, position.z = pose.position_m.tolist()
    orientation.x, orientation.y, orientation.z, orientation.w = pose.quat_xyzw.tolist()
    return message


def tf_message(pose: PoseStamped, child_frame_id: str) -> TFMessage:
    message = TransformStamped(header=pose.header, child_frame_id=child_frame_id)
    translation, position = message.transform.translation, pose.pose.position
    translation.x, translation.y, translation.z = position.x, position.y, position.z
    message.transform.rotation = pose.pose.orientation
    return TFMessage(transforms=[message])


def byte_array(data: bytes | np.ndarray) -> array.array:
    """rclpy checks or converts any other sequence byte by byte."""
    result = array.array("B")
    result.frombytes(data if isinstance(data, bytes) else np.ascontiguousarray(data).data.cast("B"))
    return result


def image_message(head: Header, image_bgr: np.ndarray) -> Image:
    height, width, _ = image_bgr.shape
    return Image(header=head, height=height, width=width, encoding="bgr8", step=3 * width, data=byte_array(image_bgr))


def info_message(head: Header, camera: CameraModel | None, width: int, height: int, *stereo: np.ndarray) -> CameraInfo:
    """For an uncalibrated camera, the image's size and zeros, as ROS's convention is. `stereo` holds R and P."""
    if camera is None:
        return CameraInfo(header=head, width=width, height=height)
    rotation, projection = stereo or (np.eye(3), camera.matrix @ np.eye(3, 4))
    return CameraInfo(
        header=head,
        width=camera.width,
        height=camera.height,
        distortion_model=camera.distortion_model,
        d=[float(value) for value in camera.distortion],
        k=camera.matrix.ravel(),
        r=rotation.ravel(),
        p=projection.ravel(),
    )


def status_message(name: str, level: bytes, text: str, values: Mapping[str, object]) -> DiagnosticStatus:
    """A value of None reads "unknown"."""
    pairs = [KeyValue(key=key, value=_text(value)) for key, value in values.items()]
    return DiagnosticStatus(level=level, name=name, message=text, hardware_id="capsule", values=pairs)


def status_values(status: DiagnosticStatus) -> dict[str, str]:
    return {pair.key: pair.value for pair in status.values}


def _text(value: object) -> str:
    return "unknown" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
