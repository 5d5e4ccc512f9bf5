"""What RViz and the view show of each frame. Nothing is drawn or sent without a subscriber."""

import textwrap
import time

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats import topics
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.messages import header
from capsule_pose_ros.ros.nodes.graph_node import GraphNode
from capsule_pose_ros.ros.nodes.map_display import MapDisplay
from capsule_pose_ros.ros.nodes.status import Status
from capsule_pose_ros.ros.nodes.trail import Trail
from capsule_pose_ros.ros.parameters import PoseParameters

REFRESH_PERIOD_S = 0.2
MAX_IMAGE_WIDTH_PX = 480
LANDMARK_BGR, LANDMARK_RADIUS_PX = (120, 255, 120), 2
# OpenCV takes a circle's centre with this many bits after the point.
SUBPIXEL_BITS = 4
# The text's height, as a share of the map's size.
TEXT_HEIGHT_SHARE = 0.04
TEXT_COLUMNS = 48
LEVEL_COLOURS = {
    DiagnosticStatus.OK: ColorRGBA(r=0.3, g=0.9, b=0.4, a=1.0),
    DiagnosticStatus.WARN: ColorRGBA(r=1.0, g=0.75, b=0.1, a=1.0),
    DiagnosticStatus.ERROR: ColorRGBA(r=1.0, g=0.3, b=0.3, a=1.0),
}


class Display:
    """Refreshes right after a frame's pose has gone out, when the next frame is furthest away."""

    def __init__(self, node: GraphNode[PoseParameters], status: Status, map_display: MapDisplay) -> None:
        self.trail = Trail(node, "capsule/path")
        self._status, self._map, self._optical_frame_id = status, map_display, node.settings.optical_frame_id
        self._images = node.publisher(Image, topics.MATCHES, 1)
        self._states = node.publisher(Marker, "capsule/state", 1)
        self._refreshed_s = 0.0
        node.every(2 * REFRESH_PERIOD_S, lambda: self._refresh(2 * REFRESH_PERIOD_S))

    def show(self, frame: Frame, camera: CameraModel, fix: Fix | None) -> None:
        if self._images.get_subscription_count():
            annotated = _annotated(frame.image_bgr, camera, fix)
            self._images.publish(cdr.image(frame.stamp_ns, self._optical_frame_id, annotated))
        self._refresh(REFRESH_PERIOD_S)

    def _refresh(self, period_s: float) -> None:
        if time.monotonic() - self._refreshed_s < period_s:
            return
        self._refreshed_s = time.monotonic()
        self.trail.publish()
        self._map.refresh()
        if self._states.get_subscription_count():
            marker = _text_marker(self._map.world_frame_id, *self._map.corners_m())
            marker.text = textwrap.fill(self._status.text, TEXT_COLUMNS)
            marker.color = LEVEL_COLOURS[self._status.state.level]
            self._states.publish(marker)


def _text_marker(world_frame_id: str, low_m: np.ndarray, high_m: np.ndarray) -> Marker:
    """Floats above the map."""
    marker = Marker(header=header(0, world_frame_id), ns="state", type=Marker.TEXT_VIEW_FACING)
    marker.scale.z = float(TEXT_HEIGHT_SHARE * np.linalg.norm(high_m - low_m))
    # The width of a space. Left at zero, RViz makes it most of a metre.
    marker.scale.x = marker.scale.z / 2
    position = marker.pose.position
    position.x, position.y, _ = ((low_m + high_m) / 2).tolist()
    position.z = float(high_m[2]) + 2 * marker.scale.z
    return marker


def _annotated(image_bgr: np.ndarray, camera: CameraModel, fix: Fix | None) -> np.ndarray:
    scale = min(MAX_IMAGE_WIDTH_PX / camera.width, 1.0)
    shown = camera.resized(round(camera.width * scale), round(camera.height * scale))
    image_bgr = cv2.resize(image_bgr, (shown.width, shown.height))
    if fix is not None:
        pixels = shown.project(fix.world_T_camera.inverse().apply(fix.landmarks_m))
        radius = LANDMARK_RADIUS_PX << SUBPIXEL_BITS
        for centre in np.rint(pixels[(np.abs(pixels) < 2**16).all(axis=1)] * 2**SUBPIXEL_BITS).astype(int).tolist():
            cv2.circle(image_bgr, centre, radius, LANDMARK_BGR, 1, cv2.LINE_AA, SUBPIXEL_BITS)
    return image_bgr
