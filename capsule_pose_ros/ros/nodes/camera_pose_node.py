"""`camera_pose_node`: `camera_node` and `pose_node` in one process, which hands the images over without a copy."""

import numpy as np

from capsule_pose_ros.ros.nodes.camera_node import CameraNode
from capsule_pose_ros.ros.nodes.pose_node import PoseNode


class CameraPoseNode(PoseNode):
    def __init__(self) -> None:
        super().__init__()
        self.images.leave_dds()
        camera = CameraNode(self._take)
        self.beside.append(camera)
        self.closing.callback(camera.destroy_node)

    def _take(self, eye: int, stamp_ns: int, image_bgr: np.ndarray) -> None:
        with self.lock:
            self.images.offer(eye, stamp_ns, image_bgr)
