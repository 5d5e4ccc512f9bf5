"""`view_node`: shows a running graph in a browser. It only listens, and gives way to every other process."""

import math
import os
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Float64, String

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.messages import camera_from_info, frame_from_message, pose_from_message, stamp_ns
from capsule_pose_ros.formats.world_frame import is_unscaled
from capsule_pose_ros.ros.messages import status_values
from capsule_pose_ros.ros.node import LATCHED, best_effort
from capsule_pose_ros.ros.nodes.mounting import Mounting
from capsule_pose_ros.ros.parameters import SharedParameters
from capsule_pose_ros.ros.surfel_cloud import read_surfel_cloud
from capsule_pose_ros.ros.tools.monitor import QUEUE, Monitor
from capsule_pose_ros.ros.view.live_wall import LiveMap, LiveWall, Source
from capsule_pose_ros.ros.view.panel import Figures, Panel
from capsule_pose_ros.ros.view.scene import Scene
from capsule_pose_ros.ros.view.server import LocalServer
from capsule_pose_ros.ros.view.trails import Trail
from capsule_pose_ros.runtime.resources import NO_MODEL

DEFAULT_PORT = 8080
# Any nicer, and a browser that draws without a GPU would starve the view that it shows.
NICENESS = 5
# The priority drops once the first wall has been shown, or after this long without one.
MAX_START_S = 15.0
POSE_PERIOD_S, PANEL_PERIOD_S, WALL_PERIOD_S = 1 / 15, 0.25, 0.25
# A growing map is meshed with at most this share of a core. Longer work than this is the first start's compiling.
MESHING_SHARE, MAX_MESHING_S = 0.25, 0.7
KEPT_FIGURES = 1500
# pose_node sends its status 20 times a second.
SILENCE_S = 1.5
WAITING, SILENT = ("waiting", "pose_node has not been heard yet"), ("silent", "pose_node is no longer heard")


class ViewNode(Monitor):
    """Callbacks only keep the newest message. Timers draw, and only while a page is open."""

    def __init__(self) -> None:
        super().__init__("view_node")
        self._give_way_s = time.monotonic() + MAX_START_S
        port = self.declare_parameter("view_port", DEFAULT_PORT).value
        if not 0 <= port < 65000:
            raise InputError(f"view_port is {port}. Give a port below 65000, or 0 for any free one.")
        mounting = {name: self.declare_parameter(name, [0.0] * 3).value for name in ("camera_xyz_m", "camera_rpy_rad")}
        self._link_T_camera = Mounting(SharedParameters(**mounting)).link_T_camera
        self._server = LocalServer(port, "Capsule")
        self._scene, self._panel = Scene(self._server), Panel(self._server)
        self._wall, self._trail, self._truth = LiveWall(self._scene), Trail(), Trail()
        self._state, self._heard_s, self._lap = WAITING, math.inf, 0
        self._pose: tuple[Pose, np.ndarray] | None = None
        self._camera: CameraModel | None = None
        self._newest: dict[str, bytes] = {}
        self._images: Subscription | None = None
        self._rotation_error_rad = 0.0
        self._errors: deque[tuple[float, ...]] = deque(maxlen=KEPT_FIGURES)
        self._bounds: deque[tuple[float, ...]] = deque(maxlen=KEPT_FIGURES)

        self.subscribe(Odometry, topics.ODOMETRY, self._on_odometry, best_effort(QUEUE))
        self.subscribe(DiagnosticStatus, topics.STATUS, self._on_status, best_effort(1))
        self.subscribe(PointCloud2, topics.PATCHES, self._on_map, LATCHED)
        self.subscribe(PoseStamped, topics.TRUTH, self._on_truth, best_effort(QUEUE))
        self.subscribe(Float64, topics.POSITION_ERROR, self._on_position_error, best_effort(QUEUE))
        self.subscribe(Float64, topics.ROTATION_ERROR, self._on_rotation_error, best_effort(QUEUE))
        self._keep_newest(CameraInfo, topics.CAMERA_INFO)
        self.every(POSE_PERIOD_S, self._draw_pose)
        self.every(PANEL_PERIOD_S, self._draw_panel)
        self._stopping, self._pool = threading.Event(), ThreadPoolExecutor(1)
        self._mesher = self._pool.submit(self._follow_wall)
        self.publisher(String, topics.VIEW_ADDRESS, LATCHED).publish(String(data=self._server.address))
        self.get_logger().info(f"The view is at {self._server.address}")

    def destroy_node(self) -> None:
        self._stopping.set()
        self._pool.shutdown()
        self._server.stop()
        super().destroy_node()

    def _keep_newest(self, kind: type, topic: str) -> Subscription:
        return self.subscribe(kind, topic, lambda data: self._newest.update({topic: data}), best_effort(1), raw=True)

    def _on_odometry(self, message: Odometry) -> None:
        if (world_T_link := pose_from_message(message.pose.pose)) is None:
            return
        stamp, frame_id = stamp_ns(message.header.stamp), message.header.frame_id
        world_T_camera, covariance = world_T_link @ self._link_T_camera, message.pose.covariance.reshape(6, 6)
        self._lap += self._trail.goes_back(stamp)
        self._trail.add(stamp, frame_id, world_T_link.position_m)
        self._wall.poses.append((frame_id, world_T_camera))
        self._bounds.append((time.monotonic(), *error_bounds(covariance)))
        self._pose = world_T_camera, covariance[:3, :3]

    def _on_status(self, status: DiagnosticStatus) -> None:
        values = status_values(status)
        self._state, self._heard_s = (values["state"], values["reason"]), time.monotonic()

    def _on_map(self, cloud: PointCloud2) -> None:
        self._wall.map = LiveMap(cloud.header.frame_id, *read_surfel_cloud(cloud))

    def _on_truth(self, message: PoseStamped) -> None:
        if pose := pose_from_message(message.pose):
            self._truth.add(stamp_ns(message.header.stamp), message.header.frame_id, pose.position_m)

    def _on_position_error(self, error: Float64) -> None:
        self._errors.append((time.monotonic(), error.data, self._rotation_error_rad))

    def _on_rotation_error(self, error: Float64) -> None:
        self._rotation_error_rad = error.data

    def _follow_wall(self) -> None:
        spent_s = 0.0
        while not self._stopping.wait(max(WALL_PERIOD_S, spent_s / MESHING_SHARE - spent_s)):
            start_s = time.thread_time()
            self._wall.update()
            spent_s = min(time.thread_time() - start_s, MAX_MESHING_S)

    def _draw_pose(self) -> None:
        """pose_node draws the matches only while someone subscribes, so that waits for a page too."""
        is_watched = self._server.is_watched
        if is_watched and not self._images:
            self._images = self._keep_newest(Image, topics.MATCHES)
        elif self._images and not is_watched:
            self.destroy_subscription(self._images)
            self._images = None
        if not is_watched:
            return
        if data := self._newest.pop(topics.MATCHES, None):
            self._panel.show_frame(frame_from_message(deserialize_message(data, Image)).image_bgr)
        if self._pose:
            self._scene.show_capsule(self._pose[0], self._pose[1] if self._state[0] == "tracking" else None)

    def _draw_panel(self) -> None:
        if self._mesher.done():
            self._mesher.result()
        if time.monotonic() - self._heard_s > SILENCE_S:
            self._state = SILENT
        if time.monotonic() > self._give_way_s or (self._wall.has_wall and self._give_way_s < math.inf):
            self._give_way_s = math.inf
            give_way()
        self._follow_source()
        if self._server.is_watched:
            dots_m, fitted_errors = self._truth.beside(self._trail)
            self._scene.show_trails(self._trail.segments_m(), dots_m)
            self._panel.show(self._figures(fitted_errors))

    def _follow_source(self) -> None:
        if data := self._newest.pop(topics.CAMERA_INFO, None):
            # pose_node's status reports a bad calibration.
            with suppress(InputError):
                self._camera = camera_from_info(deserialize_message(data, CameraInfo)) or self._camera
        if (camera := self._camera) and "pose_node" in self.statuses:
            model, grows = self.value("pose_node", "model"), self.value("pose_node", "explore") == "True"
            self._wall.source = Source(None if model == NO_MODEL else model, grows, camera, self._lap)
            self._scene.show_field(2 * math.atan(camera.height / 2 / camera.fy), camera.width / camera.height)

    def _figures(self, fitted_errors: np.ndarray) -> Figures:
        """mocap_node scores no pose of a map that is not tied to the lab."""

        def number(key: str) -> float | None:
            value = self.value("pose_node", key)
            return None if value == "unknown" or self._state == SILENT else float(value)

        errors, bounds = (np.array(rows).reshape(-1, 3) for rows in (self._errors, self._bounds))
        for rows in errors, bounds:
            rows[:, 0] = time.monotonic() - rows[:, 0]
        return Figures(
            *self._state,
            world_frame_id=self._trail.frame_id,
            is_unscaled=is_unscaled(self._trail.frame_id),
            rate_hz=number("pose_rate_hz"),
            processing_ms=number("processing_ms"),
            errors=fitted_errors if len(fitted_errors) else errors,
            bounds=bounds,
            seen_share=self._wall.seen_share,
            landmarks=self._wall.map and len(self._wall.map.surfels.points_m),
            magnification=self._scene.magnification,
            has_truth=bool(self._truth.frame_id),
            is_truth_fitted=self._trail.frame_id not in ("", self._truth.frame_id),
        )


def give_way() -> None:
    """Lowers the priority of this process's threads, and of those that they start. None interrupts another process."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setscheduler(int(thread.name), os.SCHED_BATCH, os.sched_param(0))
            os.setpriority(
                os.PRIO_PROCESS, int(thread.name), os.getpriority(os.PRIO_PROCESS, int(thread.name)) + NICENESS
            )
