"""One camera's topics in `camera_node`, and the service that calibrates it."""

import shutil
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
from rclpy.publisher import Publisher
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from sensor_msgs.srv import SetCameraInfo

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.messages import camera_from_info
from capsule_pose_ros.formats.stereo import rectified_T_camera
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.messages import byte_array, header, info_message
from capsule_pose_ros.ros.native_image import publish_image
from capsule_pose_ros.ros.nodes.camera_setup import Lens
from capsule_pose_ros.ros.nodes.graph_node import GraphNode
from capsule_pose_ros.ros.parameters import CameraParameters

# Enough for a recorder to ride out a short stall of its disk.
IMAGE_QUEUE = 5


class CameraEye:
    """Both cameras of a pair have the left one's optical frame, as image_geometry demands. P holds the baseline."""

    def __init__(self, node: GraphNode[CameraParameters], eye: int, lens: Lens, is_stereo: bool) -> None:
        self.lens, self.rate, self.newest_ns = lens, Rate(), -1
        self.size: tuple[int, int] | None = None
        self._node, self._frame_id, self._is_stereo, self._info = node, node.settings.optical_frame_id, is_stereo, b""
        self.images = node.publisher(Image, topics.IMAGES[eye], IMAGE_QUEUE)
        self._jpegs: Publisher | None = None
        self._infos = node.publisher(CameraInfo, topics.CAMERA_INFOS[eye])
        service = topics.CAMERA_INFOS[eye].replace("camera_info", "set_camera_info")
        node.create_service(SetCameraInfo, service, self._set_camera_info)

    @property
    def problem(self) -> str:
        camera, path = self.lens.camera, self.lens.path
        if camera is None:
            return (
                f"the camera is not calibrated: there is no {path}. "
                "Run `capsule-pose calibrate camera`, and pass calibration:=FILE"
            )
        if self.size and (camera.width, camera.height) != self.size:
            return (
                f"{path} is for {camera.width}x{camera.height}, but the images are {self.size[0]}x{self.size[1]}. "
                "Calibrate the camera at the size that it delivers"
            )
        return ""

    def has_news(self, image_bgr: np.ndarray) -> bool:
        """Whether that image's CameraInfo differs from the last in more than its stamp."""
        return not self._info or self.size != image_bgr.shape[1::-1]

    def publish_info(self, stamp_ns: int, image_bgr: np.ndarray) -> None:
        if self.has_news(image_bgr):
            height, width, _ = image_bgr.shape
            info = info_message(header(0, self._frame_id), self.lens.camera, width, height, *self.lens.stereo)
            self._info, self.size = serialize_message(info), (width, height)
        self._infos.publish(cdr.restamped(self._info, stamp_ns))

    def publish_image(self, stamp_ns: int, image_bgr: np.ndarray, jpeg: bytes | None) -> None:
        if self.images.get_subscription_count():
            publish_image(self.images, stamp_ns, self._frame_id, image_bgr)
        # A camera without JPEGs leaves their topic to a node that compresses its images.
        if jpeg and not self._jpegs:
            self._jpegs = self._node.publisher(CompressedImage, f"{self.images.topic_name}/compressed", IMAGE_QUEUE)
        if jpeg and self._jpegs and self._jpegs.get_subscription_count():
            head = header(stamp_ns, self._frame_id)
            self._jpegs.publish(CompressedImage(header=head, format="jpeg", data=byte_array(jpeg)))
        self.newest_ns = stamp_ns
        self.rate.count()

    def _set_camera_info(self, request: SetCameraInfo.Request, reply: SetCameraInfo.Response) -> SetCameraInfo.Response:
        path, info, old = self.lens.path, request.camera_info, self.lens.camera
        try:
            camera = camera_from_info(info)
            if path is None:
                raise InputError("This source has a calibration of its own. Pass calibration:=FILE to replace it.")
            if camera is None or (self.size or (camera.width, camera.height)) != (camera.width, camera.height):
                raise InputError("The calibration is empty, or not for the size of this camera's images.")
            camera = replace(camera, name=self._node.settings.camera, readout_s=old.readout_s if old else 0.0)
            stereo = (np.reshape(info.r, (3, 3)), np.reshape(info.p, (3, 4))) if self._is_stereo else ()
            if stereo:
                rectified_T_camera("The calibration", *stereo)
            with whole(path, overwrite=True) as draft:
                draft.write_text(format_camera(camera, *stereo), encoding="utf-8")
                kept = f" The calibration before it is in {_back_up(path)}." if path.exists() else ""
        except (InputError, OSError) as error:
            reply.status_message = str(error)
            return reply
        with self._node.lock:
            self.lens, self._info = Lens(camera, path, stereo), b""
        reply.success, reply.status_message = True, f"Saved to {path}.{kept}"
        return reply


def _back_up(path: Path) -> Path:
    backup = path.with_name(f"{path.stem}.{datetime.now():%Y-%m-%d_%H-%M-%S.%f}{path.suffix}")
    with whole(backup) as draft:
        shutil.copy2(path, draft)
    return backup
