"""Locates a frame among some of a growing map's patches. The wall is taken to be rigid, so that drift shows."""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.settings import PATCHES
from capsule_pose_ros.tracking.alignment import ALIGNMENT, COARSE, MIDDLE, WIDE, SearchGrid
from capsule_pose_ros.vision.matching import match_all, pixels_of
from capsule_pose_ros.vision.patches import Patches, PatchIndex
from capsule_pose_ros.vision.resection import OUTLIERS, resect
from capsule_pose_ros.vision.shutter import RowTimes

# A young patch's depth is rough, so some slack stays.
LAST = SearchGrid((20, 26, 40), 2, np.array([2.0, 1.0, 0.5, 0.5]))
EXACT = SearchGrid(PATCHES.cells_px, 1, np.array([1.0, 0.5, 0.25, 0.0, 0.0]))
AFAR = (WIDE, WIDE, SearchGrid((0, 24, 30), 4, COARSE.slacks_px), LAST)


class Located(NamedTuple):
    """`rows` of the map agree with the pose, as `matches`. `support` is that of an `Alignment`."""

    camera_T_world: Pose
    rows: np.ndarray
    matches: np.ndarray
    support: float
    depth_m: float

    @property
    def is_sure(self) -> bool:
        return len(self.rows) >= GROWTH.sure_agreeing and self.support >= GROWTH.sure_support


class RigidAligner:
    """Uses those `rows` of the patches, or all. Each way of locating gives None unless the frame bears it out."""

    def __init__(self, view: CameraModel, patches: Patches, rows: np.ndarray | None = None) -> None:
        self.rows = np.arange(len(patches.points_m)) if rows is None else rows
        self._view, self._matrix, self._patches, self._index = view, view.matrix, patches, PatchIndex(patches, view)
        self._used = np.zeros(len(patches.points_m), bool)
        self._used[self.rows] = True

    def at(self, pyramid: np.ndarray, camera_T_world: Pose) -> Located | None:
        return self._align((LAST,), pyramid, camera_T_world)

    def exactly(self, pyramid: np.ndarray, camera_T_world: Pose) -> Located | None:
        """In a finished map."""
        return self._align((MIDDLE, EXACT), pyramid, camera_T_world)

    def from_nearby(self, pyramid: np.ndarray, camera_T_world: Pose) -> Located | None:
        return self._align((COARSE, MIDDLE, LAST), pyramid, camera_T_world)

    def from_afar(self, pyramid: np.ndarray, camera_T_world: Pose) -> Located | None:
        return self._align(AFAR, pyramid, camera_T_world)

    def as_read(self, found: Located, row_times: RowTimes, sweep: np.ndarray) -> Pose:
        """The camera_T_world of the middle row, if the camera made the pose step `sweep` during the readout."""
        pose, points_m, matches = found.camera_T_world, self._patches.points_m[found.rows], found.matches.copy()
        if not sweep.any():
            return pose
        shifts_px = row_times.shifts_px(pose.apply(points_m), sweep)
        matches["x"], matches["y"] = (pixels_of(matches) - shifts_px).T
        return resect(self._matrix, pose, points_m, matches, EXACT.slacks_px, np.repeat([found.depth_m, 1.0], 3))[0]

    def search(
        self, pyramid: np.ndarray, camera_T_world: Pose, cells_px: tuple[int, int, int], radius: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best patch in each cell, and the try at matching it."""
        rows = self.best(camera_T_world, cells_px)
        return rows, match_all(pyramid, self._patches, rows, self._matrix, camera_T_world, radius)

    def best(self, camera_T_world: Pose, cells_px: tuple[int, int, int]) -> np.ndarray:
        nearby = self._index.nearby(camera_T_world, ALIGNMENT.margin_px)
        return self._index.best(nearby[self._used[nearby]], camera_T_world, cells_px)

    def _align(self, grids: tuple[SearchGrid, ...], pyramid: np.ndarray, pose: Pose) -> Located | None:
        for grid in grids:
            rows, tried = self.search(pyramid, pose, grid.cells_px, grid.radius)
            rows, matches = rows[tried["found"]], tried[tried["found"]]
            if len(rows) >= ALIGNMENT.min_matches:
                points_m = self._patches.points_m[rows]
                depth_m = float(np.median(np.linalg.norm(pose.apply(points_m), axis=1)))
                strides = ALIGNMENT.stride * np.repeat([depth_m, 1.0], 3)
                pose, chi2 = resect(self._matrix, pose, points_m, matches, grid.slacks_px, strides)
        if len(rows) < GROWTH.min_agreeing:
            return None
        rows, matches = rows[chi2 < OUTLIERS.half_weight_chi2], matches[chi2 < OUTLIERS.half_weight_chi2]
        support = float(np.square(matches["correlation"]).sum() / np.count_nonzero(tried["visible"]))
        is_sure = len(rows) >= GROWTH.min_agreeing and support >= GROWTH.min_support
        return Located(pose, rows, matches, support, depth_m) if is_sure else None
