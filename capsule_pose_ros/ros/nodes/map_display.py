"""The map and its wall, and what they say of a pose. They are built in a thread, and only while someone listens."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from rclpy.logging import get_logger
from rclpy.publisher import Publisher
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Float64
from visualization_msgs.msg import Marker

from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.world_frame import is_unscaled
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.map_messages import MAX_TRIANGLES, cloud_message, wall_message
from capsule_pose_ros.ros.messages import header
from capsule_pose_ros.ros.node import LATCHED
from capsule_pose_ros.ros.nodes.graph_node import GraphNode

if TYPE_CHECKING:
    from capsule_pose_ros.wall.clearance import Clearance
    from capsule_pose_ros.wall.coverage import Coverage
    from capsule_pose_ros.wall.surface import Surface

# RViz forgets the map whenever it resets, as it does at each loop of a replay, and does not subscribe anew.
RESEND_PERIOD_S = 1.0
# While the map grows, each product is built again after this many times as long as it took, and at most once a second.
REST_FACTOR, MIN_REST_S = 8, 1.0
# About 11,000 triangles for a stomach.
MARKER_STEP_SHARE = 0.1
# Until there is a map, the scene is taken for a stomach.
STOMACH_CORNERS_M = np.array([[-0.08, -0.08, -0.05], [0.08, 0.08, 0.05]])
T = TypeVar("T")


class _Product(Generic[T]):
    """Something that is built from the map. `value` lags behind a growing map, and is None until there is one."""

    def __init__(self, pool: ThreadPoolExecutor, build: Callable[[Localizer, str], T | None]) -> None:
        self._pool, self._build = pool, build
        self.discard()

    def discard(self) -> None:
        self.value: T | None = None
        self._future: Future[T | None] | None = None
        self._revision, self._took_s, self._due_s = -1, 0.0, 0.0

    def renew(self, localizer: Localizer, world_frame_id: str) -> None:
        now_s = time.monotonic()
        if self._future and self._future.done():
            # The poses must go on, whatever becomes of a picture of the map.
            if error := self._future.exception():
                get_logger("map_display").error(f"{self._build.__name__} has failed: {error!r}")
            self.value, self._future = None if error else self._future.result(), None
            self._due_s = now_s + max(REST_FACTOR * self._took_s, MIN_REST_S)
        if not self._future and self._revision != localizer.map_revision and now_s >= self._due_s:
            self._revision = localizer.map_revision
            self._future = self._pool.submit(self._timed, localizer, world_frame_id)

    def _timed(self, localizer: Localizer, world_frame_id: str) -> T | None:
        """The first build also loads libraries, which says nothing of the next."""
        started_s = time.thread_time()
        value = self._build(localizer, world_frame_id)
        self._took_s = time.thread_time() - started_s if self.value is not None else 0.0
        return value


@dataclass
class _Shown:
    """A message that is sent when it is new, and again after `period_s`."""

    publisher: Publisher
    product: _Product[bytes]
    period_s: float
    sent: bytes | None = None
    sent_s: float = 0.0

    def send(self) -> None:
        message, now_s = self.product.value, time.monotonic()
        if message and (message is not self.sent or now_s > self.sent_s + self.period_s):
            self.publisher.publish(message)
            self.sent, self.sent_s = message, now_s


class MapDisplay:
    def __init__(self, node: GraphNode[Any], localizer: Localizer, world_frame_id: str) -> None:
        pool = ThreadPoolExecutor(1, "map_display")
        node.closing.callback(pool.shutdown, cancel_futures=True)
        self._wall = _Product(pool, _build_wall)
        self._shown = [
            _Shown(node.publisher(PointCloud2, topics.MAP, LATCHED), _Product(pool, _build_cloud), RESEND_PERIOD_S),
            _Shown(node.publisher(PointCloud2, topics.PATCHES, LATCHED), _Product(pool, _build_patches), math.inf),
            _Shown(node.publisher(Marker, topics.WALL, LATCHED), _Product(pool, _build_marker), RESEND_PERIOD_S),
        ]
        self._clearances = node.publisher(Float64, topics.CLEARANCE, 1)
        self._shares = node.publisher(Float64, topics.COVERAGE, 1)
        self._wants_clearance = self._wants_share = False
        self._corners = _Product(pool, _find_corners)
        self.show(localizer, world_frame_id)

    def corners_m(self) -> np.ndarray:
        """The low and the high corner of the map."""
        self._corners.renew(self._localizer, self.world_frame_id)
        return STOMACH_CORNERS_M if self._corners.value is None else self._corners.value

    def show(self, localizer: Localizer, world_frame_id: str) -> None:
        """Forgets all that was built. Call it when the map is another, or is in another frame."""
        self._localizer, self.world_frame_id = localizer, world_frame_id
        self._coverage: Coverage | None = None
        products: list[_Product[Any]] = [self._wall, self._corners, *(each.product for each in self._shown)]
        for product in products:
            product.discard()

    def distrust_wall(self) -> None:
        """The map has moved, so no clearance is known until the wall has been built again."""
        self._wall.discard()

    def refresh(self) -> None:
        self._wants_clearance = self._clearances.get_subscription_count() > 0
        self._wants_share = self._shares.get_subscription_count() > 0
        if self._wants_clearance or self._wants_share:
            self._wall.renew(self._localizer, self.world_frame_id)
        for each in self._shown:
            if each.publisher.get_subscription_count():
                each.product.renew(self._localizer, self.world_frame_id)
                each.send()

    def measure(self, fix: Fix | None) -> None:
        """For each frame, with the fix whose pose was published."""
        wall = self._wall.value
        if self._wants_clearance:
            clearance_m = wall[0].at(fix.world_T_camera) if wall and fix else math.nan
            self._clearances.publish(cdr.float64(math.nan if is_unscaled(self.world_frame_id) else clearance_m))
        if self._wants_share and wall and fix:
            self._coverage = coverage = self._coverage or wall[1]
            if coverage.surface is not wall[1].surface:
                coverage.use(wall[1].surface)
            coverage.add(fix.world_T_camera)
            self._shares.publish(cdr.float64(coverage.share))


def _points_m(localizer: Localizer) -> np.ndarray:
    return snapshot.patches.points_m if (snapshot := localizer.current_map()) else np.zeros((0, 3))


def _find_corners(localizer: Localizer, _: str) -> np.ndarray | None:
    points_m = _points_m(localizer)
    return np.percentile(points_m[:: len(points_m) // 1000 + 1], [1, 99], axis=0) if len(points_m) else None


def _build_cloud(localizer: Localizer, world_frame_id: str) -> bytes:
    return cloud_message(world_frame_id, _points_m(localizer))


def _build_patches(localizer: Localizer, world_frame_id: str) -> bytes:
    # The wall's modules load libraries that a node without such subscribers can do without.
    from capsule_pose_ros.ros.surfel_cloud import surfel_cloud
    from capsule_pose_ros.vision.patches import Patches
    from capsule_pose_ros.wall.colours import texture_colours
    from capsule_pose_ros.wall.surfels import Surfels

    patches, depth_m = snapshot[2:] if (snapshot := localizer.current_map()) else (Patches.blank(0), 0.0)
    stored = localizer.model and not localizer.explores and localizer.model.arrays
    if not len(colours_rgb := getattr(stored, "colours_rgb", np.zeros((0, 3), np.uint8))) and len(patches.points_m):
        colours_rgb = texture_colours(patches)
    return serialize_message(surfel_cloud(header(0, world_frame_id), Surfels.of(patches, colours_rgb), depth_m))


def _build_marker(localizer: Localizer, world_frame_id: str) -> bytes | None:
    surface = _surface(localizer, MARKER_STEP_SHARE)
    if surface and len(surface.faces) > MAX_TRIANGLES:
        surface = _surface(localizer, MARKER_STEP_SHARE * math.sqrt(len(surface.faces) / MAX_TRIANGLES))
    return wall_message(world_frame_id, surface) if surface else None


def _build_wall(localizer: Localizer, _: str) -> tuple[Clearance, Coverage] | None:
    if not (surface := _surface(localizer)):
        return None
    from capsule_pose_ros.wall.clearance import Clearance
    from capsule_pose_ros.wall.coverage import Coverage

    clearance, coverage = Clearance(surface), Coverage(surface, localizer.camera)
    # The first use loads kernels and fills caches, which no frame should wait for.
    coverage.add(Pose.identity())
    clearance.at(Pose.identity())
    coverage.reset()
    return clearance, coverage


def _surface(localizer: Localizer, step_share: float | None = None) -> Surface | None:
    if not (snapshot := localizer.current_map()):
        return None
    from capsule_pose_ros.wall.surface import SURFACE, build_surface, model_surface

    step_share = step_share or SURFACE.step_share
    if localizer.model and not localizer.explores:
        return model_surface(localizer.model, step_share) or None
    return build_surface(snapshot.patches, snapshot.depth_m, step_share) or None
