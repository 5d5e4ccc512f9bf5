"""The wall of the map in force, and what of it this run has looked at."""

from collections import deque
from typing import NamedTuple

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.world_frame import piece_number
from capsule_pose_ros.ros.view.scene import NO_POINTS, Scene
from capsule_pose_ros.wall.coverage import Coverage
from capsule_pose_ros.wall.surface import Surface, mesh_surfels
from capsule_pose_ros.wall.surfels import Surfels

# About 2 mm and 30,000 triangles for a stomach, which a browser without a GPU still draws.
STEP_SHARE = 1 / 16
MAX_DOTS = 8000
# Poses wait while the wall is meshed: a minute of the fastest camera.
MAX_WAITING_POSES = 3000


class LiveMap(NamedTuple):
    frame_id: str
    surfels: Surfels
    depth_m: float


class Source(NamedTuple):
    """What the map is of. Another one starts the coverage afresh. `model` is None where the run itself is the map."""

    model: str | None
    grows: bool
    camera: CameraModel
    lap: int


class LiveWall:
    """One thread may set `map` and `source` and append to `poses`, while another calls `update`."""

    def __init__(self, scene: Scene) -> None:
        self.map: LiveMap | None = None
        self.source: Source | None = None
        self.poses: deque[tuple[str, Pose]] = deque(maxlen=MAX_WAITING_POSES)
        self.seen_share: float | None = None
        self._scene = scene
        self._meshed: tuple[LiveMap | None, bool] = None, False
        self._surface: Surface | None = None
        self._coverage: Coverage | None = None
        self._covered: tuple[str, Source] | None = None

    @property
    def has_wall(self) -> bool:
        return bool(self._surface)

    def update(self) -> None:
        live, source = self.map, self.source
        if live is None or source is None:
            return
        if is_new := live is not self._meshed[0] or source.grows != self._meshed[1]:
            self._meshed, points_m = (live, source.grows), live.surfels.points_m
            self._surface = mesh_surfels(live.surfels, live.depth_m, STEP_SHARE) if len(points_m) else None
            dots_m = points_m[:: len(points_m) // MAX_DOTS + 1] if source.grows else NO_POINTS
            self._scene.show_wall(self._surface, dots_m)
        self._scene.tidy()
        # A map that the run has made is all seen. The model's coverage waits for such a piece to be joined to it.
        if not self._surface or source.model is None or piece_number(live.frame_id):
            self.seen_share = None
            return
        coverage = self._coverage_of(self._surface, live.frame_id, source)
        while self.poses:
            frame_id, world_T_camera = self.poses.popleft()
            if frame_id == live.frame_id:
                coverage.add(world_T_camera)
        if is_new or coverage.share != self.seen_share:
            self._scene.show_coverage(coverage.seen)
            self.seen_share = coverage.share

    def _coverage_of(self, surface: Surface, frame_id: str, source: Source) -> Coverage:
        is_other = self._covered != (frame_id, source)
        # A map that changes without growing is another model's, whose name the diagnostics bring a moment later.
        if not self._coverage or is_other or (self._coverage.surface is not surface and not source.grows):
            self._coverage, self._covered = Coverage(surface, source.camera), (frame_id, source)
        elif self._coverage.surface is not surface:
            self._coverage.use(surface)
        return self._coverage
