"""Aligns the map with one frame, from a rough pose to an exact one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.forecast import Forecast, SeenWall
from capsule_pose_ros.tracking.nonrigid import GLANCE, THOROUGH, fit_nonrigid
from capsule_pose_ros.vision.matching import match_all
from capsule_pose_ros.vision.patches import Patches, PatchIndex
from capsule_pose_ros.vision.resection import OUTLIERS, resect


class AlignmentSettings(NamedTuple):
    """What one pass does, and when its result is believed."""

    # Patches this far outside the view may come into it as the pose is corrected.
    margin_px: float = 16.0
    # Any three matches fit a pose, so fewer than twice that leave the pose alone.
    min_matches: int = 6
    # The usual step of a resection, in radians and shares of the depth.
    stride: float = 0.025
    # A match agrees with a fit within this squared Mahalanobis distance. It is lax, since the map has errors too.
    agreeing_chi2: float = 20.0
    # What a frame must show before its pose is believed. Mirrored and foreign views stay under half this support.
    min_agreeing: int = 36
    min_support: float = 0.3
    # With this support, another pass would change little. Below it, the covariance grows with a power of the
    # shortfall.
    settled_support: float = 0.5
    doubt_power: int = 4
    # A wall that is displaced by more than this share of the depth counts as soft.
    soft_share: float = 0.002
    # A fit that needs under this share of that has found the pose, if it has this support: the rest is the view.
    rigid_share: float = 0.3
    rigid_support: float = 0.4


ALIGNMENT = AlignmentSettings()


class SearchSettings(NamedTuple):
    """How much work a frame gets. `Alignment` defines the support."""

    # From afar, `WIDE` is repeated until its support is this good.
    approached_support: float = 0.4
    # After each try, a start below its entry is given up.
    approach_supports: tuple[float, ...] = (0.02, 0.07, 0.1, 0.13)
    # One try costs about this share of a pass.
    approach_passes: float = 0.25
    # From here up to a settled support, an alignment may be on its way to the right pose. It gets more passes while
    # each multiplies its support by `min_progress`.
    hopeless_support: float = 0.1
    min_progress: float = 1.1
    max_passes: int = 3
    # This bounds the cost of a frame: after so many passes in all, each start that is still to be tried gets just one.
    frame_passes: int = 4


SEARCH = SearchSettings()


@dataclass(frozen=True, eq=False)
class SearchGrid:
    """One patch from each cell of each level is searched for within `radius` texels; see `resect` for the slacks."""

    cells_px: tuple[int, int, int]
    radius: int
    slacks_px: np.ndarray


WIDE = SearchGrid((0, 0, 28), 6, np.array([12.0, 8.0, 5.0, 3.0, 2.0]))
COARSE = SearchGrid((0, 0, 40), 4, np.array([8.0, 5.0, 3.0, 2.0, 1.0]))
MIDDLE = SearchGrid((0, 40, 60), 3, np.array([3.0, 2.0, 1.0, 0.5]))
FINE = SearchGrid((24, 32, 60), 1, np.array([1.0, 0.5, 0.25, 0.0]))
# For a wall that has moved, or a pose that has not settled: it looks farther, and does not cling to one part.
LOOSE = SearchGrid((26, 30, 48), 3, np.array([3.0, 2.0, 1.5, 1.0]))
FROM_CLOSE = (FINE,)
FROM_APPROACH = (MIDDLE, FINE)
FROM_NEARBY = (COARSE, MIDDLE, FINE)


@dataclass(frozen=True, eq=False)
class Alignment:
    """`covariance` is that of a pose step (see `resection`), and the next three are of the patches that agree.

    `support` is the mean squared correlation of all patches tried, where one that does not agree counts as 0.
    `displacement_m` is how far the wall seems to have moved. Another pass would not change one that is `settled`.
    """

    camera_T_world: Pose
    covariance: np.ndarray
    rows: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray
    support: float
    displacement_m: float
    settled: bool

    @property
    def doubt(self) -> float:
        """Scales the covariance. The fit knows only the matches that were found, and may have bent to a wrong few."""
        return max(ALIGNMENT.settled_support / max(self.support, SEARCH.hopeless_support), 1.0) ** ALIGNMENT.doubt_power


class GridMatches(NamedTuple):
    """The patches that a grid found, of so many `tries`, and their squared Mahalanobis distances from its pose.

    The forecast's `shifts_px` have been taken out of the matches.
    """

    camera_T_world: Pose
    chi2: np.ndarray
    rows: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray
    shifts_px: np.ndarray
    tries: int

    def support(self, agreeing: np.ndarray) -> float:
        return float(np.square(self.matches["correlation"]) @ agreeing / max(self.tries, 1))


class Aligner:
    def __init__(self, patches: Patches, view: CameraModel, depth_m: float) -> None:
        self._view, self._matrix, self._depth_m = view, view.matrix, depth_m
        self._strides = ALIGNMENT.stride * np.repeat([depth_m, 1.0], 3)
        self.use(PatchIndex(patches, view))

    def use(self, index: PatchIndex) -> None:
        """From now on, aligns the patches of that index."""
        self._index, self._patches = index, index.patches

    def is_soft(self, displacement_m: float) -> bool:
        return displacement_m > ALIGNMENT.soft_share * self._depth_m

    def approach(self, pyramid: np.ndarray, start: Pose) -> tuple[Pose, float]:
        """One step from afar: a nearer pose, and its support."""
        found = self._match(WIDE, pyramid, start, self._index.nearby(start), Forecast())
        return found.camera_T_world, found.support(found.chi2 < OUTLIERS.half_weight_chi2)

    def run(
        self, grids: tuple[SearchGrid, ...], pyramid: np.ndarray, start: Pose, forecast: Forecast
    ) -> Alignment | None:
        """One pass."""
        pose, nearby = start, self._index.nearby(start, ALIGNMENT.margin_px)
        for grid in grids:
            found = self._match(grid, pyramid, pose, nearby, forecast)
            pose = found.camera_T_world
        if len(found.matches) < ALIGNMENT.min_agreeing:
            return None
        # The fit is of the wall as it was mapped, and as a global shutter would show it.
        restored_px = found.shifts_px - forecast.shutter_shifts_px(pose, found.points_m)
        found.matches["x"] += restored_px[:, 0]
        found.matches["y"] += restored_px[:, 1]
        effort = THOROUGH if grid is LOOSE else GLANCE
        fit = fit_nonrigid(
            self._matrix,
            pose,
            found.points_m,
            found.matches,
            found.chi2,
            self._depth_m,
            forecast.displacement_m,
            effort,
        )
        agreeing = fit.chi2 < ALIGNMENT.agreeing_chi2
        support = found.support(agreeing)
        needed = (
            ALIGNMENT.settled_support if self.is_soft(fit.size_m / ALIGNMENT.rigid_share) else ALIGNMENT.rigid_support
        )
        settled = support > needed and (grid is LOOSE or not self.is_soft(fit.size_m))
        rows, points_m, matches = found.rows[agreeing], found.points_m[agreeing], found.matches.compress(agreeing)
        return Alignment(fit.camera_T_world, fit.covariance, rows, points_m, matches, support, fit.size_m, settled)

    def change_of_shape(self, earlier: Alignment, search: "Search", camera_T_world: Pose) -> float | None:
        """How a frame misfits the wall as an earlier frame saw it, as a share of how it misfits the map.

        That is near 0 for a wall that keeps a new shape, and 1 or more for one that moves. None if too few patches
        are seen in both frames.
        """
        shifts_px = search.forecast.shutter_shifts_px(camera_T_world, earlier.points_m)
        matches = match_all(
            search.pyramid, self._patches, earlier.rows, self._matrix, camera_T_world, LOOSE.radius, shifts_px
        )
        found = matches["found"]
        if np.count_nonzero(found) < ALIGNMENT.min_agreeing:
            return None
        mapped_m, moves_m = (each[found] for each in self.seen_wall(earlier))
        as_seen, as_mapped = (
            resect(self._matrix, camera_T_world, points_m, matches[found], LOOSE.slacks_px, self._strides).chi2
            for points_m in (mapped_m + moves_m, mapped_m)
        )
        return float(np.median(as_seen) / np.median(as_mapped))

    def seen_wall(self, alignment: Alignment) -> SeenWall:
        return SeenWall.of(self._view, alignment.camera_T_world, alignment.points_m, alignment.matches)

    def _match(
        self, grid: SearchGrid, pyramid: np.ndarray, start: Pose, nearby: np.ndarray, forecast: Forecast
    ) -> GridMatches:
        """The pose stays as it was unless enough patches are found."""
        rows = self._index.best(nearby, start, grid.cells_px)
        points_m = self._patches.points_m.take(rows, axis=0)
        shifts_px = forecast.shifts_px(self._matrix, start, points_m)
        tried = match_all(pyramid, self._patches, rows, self._matrix, start, grid.radius, shifts_px)
        rows, points_m, matches, shifts_px = (
            each.compress(tried["found"], 0) for each in (rows, points_m, tried, shifts_px)
        )
        self._index.widen(matches, rows, start)
        if len(matches) < ALIGNMENT.min_matches:
            pose, chi2 = start, np.full(len(matches), np.inf)
        else:
            pose, chi2 = resect(self._matrix, start, points_m, matches, grid.slacks_px, self._strides)
        return GridMatches(pose, chi2, rows, points_m, matches, shifts_px, int(np.count_nonzero(tried["visible"])))


class Search:
    """All the alignments of one frame."""

    def __init__(self, aligner: Aligner, pyramid: np.ndarray, forecast: Forecast | None = None) -> None:
        self._aligner, self.pyramid, self.forecast = aligner, pyramid, forecast or Forecast()
        self.passes_run = 0.0

    def align_from_afar(
        self, camera_T_world: Pose, is_wanted: Callable[[Pose], bool] = lambda _: True
    ) -> Alignment | None:
        """Gives up early on a start that the frame does not bear out, or that leads to a pose that is not wanted."""
        pose = camera_T_world
        for least_support in SEARCH.approach_supports if is_wanted(pose) else ():
            self.passes_run += SEARCH.approach_passes
            pose, support = self._aligner.approach(self.pyramid, pose)
            if support <= least_support:
                return None
            if support > SEARCH.approached_support:
                break
        return self.align(pose, FROM_APPROACH) if is_wanted(pose) else None

    def align(
        self, camera_T_world: Pose, grids: tuple[SearchGrid, ...], passes: int = SEARCH.max_passes
    ) -> Alignment | None:
        """None unless the frame bears the result out."""
        if self._aligner.is_soft(self.forecast.displacement_m):
            grids = (*grids[:-1], LOOSE)
        last_pass = min(self.passes_run + passes, SEARCH.frame_passes)
        result, to_beat = self._run(grids, camera_T_world), SEARCH.hopeless_support
        while result and not result.settled and result.support >= to_beat and self.passes_run + 1 <= last_pass:
            to_beat = SEARCH.min_progress * result.support
            result = self._run((MIDDLE, LOOSE), result.camera_T_world)
        return (
            result
            if result and len(result.points_m) >= ALIGNMENT.min_agreeing and result.support >= ALIGNMENT.min_support
            else None
        )

    def _run(self, grids: tuple[SearchGrid, ...], start: Pose) -> Alignment | None:
        self.passes_run += 1
        return self._aligner.run(grids, self.pyramid, start, self.forecast)
