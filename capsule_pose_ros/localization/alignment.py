"""Aligns the map with one frame, from a rough pose to an exact one."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.matching import CORRELATION, match_all
from capsule_pose_ros.localization.patches import Patches, PatchIndex
from capsule_pose_ros.localization.resection import resect


@dataclass(frozen=True, eq=False)
class Stage:
    """One patch from each cell of each level is searched for within `radius` texels; see `resect` for the slacks."""

    cells_px: tuple[int, int, int]
    radius: int
    slacks_px: np.ndarray


WIDE = Stage((0, 0, 28), 6, np.array([12.0, 8.0, 5.0, 3.0, 2.0]))
COARSE = Stage((0, 0, 36), 4, np.array([8.0, 5.0, 3.0, 2.0, 1.0]))
MIDDLE = Stage((0, 34, 60), 3, np.array([3.0, 2.0, 1.0, 0.5]))
FINE = Stage((20, 28, 60), 1, np.array([1.0, 0.5, 0.25, 0.0, 0.0]))
FROM_NEARBY = (COARSE, MIDDLE, FINE)
FROM_AFAR = (WIDE, COARSE, MIDDLE, FINE)
MARGIN_PX = 16.0
MIN_MATCHES = 6
# What a frame must show before its pose is believed: so many matches that agree with it, and this support.
MIN_AGREEING = 20
MIN_SUPPORT = 0.25
# A match agrees when it lies within this squared Mahalanobis distance. It is wide, so that soft tissue passes.
AGREEING_CHI2 = 40.0


@dataclass(frozen=True, eq=False)
class Alignment:
    """`information` is that of a pose step (see `resection`). `points_m` and `matches` are those that were found.

    `support` is the mean squared correlation of all patches tried, where one that disagrees counts as 0.
    """

    camera_T_world: Pose
    information: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray
    chi2: np.ndarray
    support: float

    @property
    def agreeing(self) -> np.ndarray:
        return self.chi2 < AGREEING_CHI2


class Aligner:
    def __init__(self, patches: Patches, view: CameraModel) -> None:
        self._patches, self._matrix = patches, view.matrix
        self._index = PatchIndex(patches, view)

    def align(self, detail: np.ndarray, camera_T_world: Pose, stages: tuple[Stage, ...]) -> Alignment | None:
        """None unless the frame bears the result out."""
        nearby, result = self._index.nearby(camera_T_world, MARGIN_PX), None
        for stage in stages:
            result = self._run(stage, detail, camera_T_world, nearby)
            camera_T_world = result.camera_T_world if result else camera_T_world
        return result if result and result.agreeing.sum() >= MIN_AGREEING and result.support >= MIN_SUPPORT else None

    def _run(self, stage: Stage, detail: np.ndarray, camera_T_world: Pose, nearby: np.ndarray) -> Alignment | None:
        rows, pose = self._index.best(nearby, camera_T_world, stage.cells_px), camera_T_world.matrix
        matches = match_all(detail, self._patches, rows, self._matrix @ pose, stage.radius)
        found, tries = matches[:, CORRELATION] > 0, np.count_nonzero(matches[:, CORRELATION] >= 0)
        points_m, matches = self._patches.points_m[rows[found]], matches[found]
        if len(matches) < MIN_MATCHES:
            return None
        information, chi2 = resect(self._matrix, pose, points_m, matches, stage.slacks_px)
        support = float(np.square(matches[:, CORRELATION]) @ (chi2 < AGREEING_CHI2) / tries)
        return Alignment(Pose.from_matrix(pose), information, points_m, matches, chi2, support)
