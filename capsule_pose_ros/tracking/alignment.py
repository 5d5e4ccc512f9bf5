"""Aligns the map with one frame, from a rough pose to an exact one."""

from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.nonrigid import fit_change
from capsule_pose_ros.tracking.seen_wall import SeenWall
from capsule_pose_ros.tracking.wall_fit import Found, fit_hard, fit_plain, is_soft
from capsule_pose_ros.vision.patches import Candidates, Patches, PatchIndex
from capsule_pose_ros.vision.resection import gap, resect, step_between


class AlignmentSettings(NamedTuple):
    """What one pass does, and when its result is believed."""

    # Patches this far outside the view may come into it as the pose is corrected.
    margin_px: float = 16.0
    # The patches that were placed for one pose serve any other that is this near, in radians and shares of the depth.
    same_patches: float = 0.015
    # Any three matches fit a pose, so fewer than twice that leave the pose alone.
    min_matches: int = 6
    # The usual step of a resection, in radians and shares of the depth.
    stride: float = 0.025
    # What a frame must show to be aligned at all. Mirrored and foreign views very rarely reach this support.
    min_agreeing: int = 36
    min_support: float = 0.12
    # With less than this, a wall that has moved by so many times what makes it soft may just as well be a wrong place.
    sure_support: float = 0.3
    doubtful_softness: float = 5.0
    # With this support, another pass would change little. Below it, the covariance grows with a power of the
    # shortfall.
    settled_support: float = 0.5
    doubt_power: int = 4
    # A right pose's variance grows in step with the shortfall from this support.
    clear_support: float = 0.72
    # A few patches of a contraction fit a wrong pose as well as the right one. So with no resting wall, it takes this.
    moving_support: float = 0.58
    # Nor would it after a dense grid that has moved the pose by less than this, in radians and shares of the depth.
    settled_step: float = 0.012
    # A fit that needs under this share of a soft wall's displacement has found the pose, if it has this support.
    rigid_share: float = 0.3
    rigid_support: float = 0.4
    # A contraction's normals tell how far it has moved along the rays, which leaves this share of a sway's doubt.
    contracted_doubt: float = 0.15


ALIGNMENT = AlignmentSettings()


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
# For a faint view, a wall that has moved, or a pose that has not settled. It looks farther, at more patches.
DENSE = SearchGrid((26, 22, 32), 2, np.array([2.0, 1.5, 1.0, 0.5]))
# In a faint view, the few patches of the coarse grids would throw the pose off.
DENSE_MIDDLE = SearchGrid((0, 24, 32), 3, MIDDLE.slacks_px)
# Tells a right start from a wrong one, even in a faint view.
CHECK = SearchGrid((0, 30, 36), 3, np.array([5.0, 3.0, 2.0, 1.0, 1.0]))
FROM_CLOSE = (FINE,)
FROM_APPROACH = (MIDDLE, FINE)
FROM_NEARBY = (COARSE, MIDDLE, FINE)


@dataclass(frozen=True, eq=False)
class Alignment:
    """`covariance` is that of a pose step (see `resection`), and the next three are of the patches that bear the pose.

    `support` is the mean squared correlation of all patches tried, where one that does not agree counts as 0. It is 0
    if too few agree. Another pass would not change an alignment that is `settled`. `WallFit` defines the next four,
    and the `wall` is given if it has moved. `misfit_m` is the displacement that was fitted, whatever its cause.
    """

    camera_T_world: Pose
    covariance: np.ndarray
    rows: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray
    support: float
    settled: bool
    moved_m: float
    displacement_m: float
    basis: Basis
    lead: float
    wall: SeenWall | None
    misfit_m: float

    @property
    def faintness(self) -> float:
        """Scales the covariance of a pose that is right. The matches of a faint view share more of their errors."""
        return max(ALIGNMENT.clear_support / self.support, 1.0)

    @property
    def resting_share(self) -> float:
        """Of the patches that agree, those that a contraction has left alone."""
        if self.basis is Basis.WHOLE or not self.wall:
            return 1.0
        return len(self.rows) / len(self.wall.rows) * (self.basis is Basis.RESTING)

    @property
    def doubt(self) -> float:
        """Scales the covariance. The fit knows only the matches that were found, and may have bent to a wrong few."""
        needed = ALIGNMENT.moving_support if self.basis is Basis.MOVING else ALIGNMENT.settled_support
        return max(needed / self.support, 1.0) ** ALIGNMENT.doubt_power


class Change(NamedTuple):
    """How far the wall has moved, as a `share` of how far it is from the map, and the `lead` of that over no move."""

    share: float
    lead: float


class GridMatches(NamedTuple):
    """What a grid `found`, of so many `tries`. The shutter's `shifts_px` have been taken out of the matches."""

    found: Found
    shifts_px: np.ndarray
    tries: int

    def support(self, agreeing: np.ndarray) -> float:
        return float(np.square(self.found.matches["correlation"]) @ agreeing / max(self.tries, 1))


class Aligner:
    def __init__(self, patches: Patches, view: CameraModel, depth_m: float) -> None:
        self._view, self._matrix, self._depth_m = view, view.matrix, depth_m
        self._units = np.repeat([depth_m, 1.0], 3)
        self._strides = ALIGNMENT.stride * self._units
        self.use(PatchIndex(patches, view))

    def use(self, index: PatchIndex) -> None:
        """From now on, aligns the patches of that index."""
        self._index, self._patches = index, index.patches
        self.reset()

    def reset(self) -> None:
        self._placed: tuple[Pose, Candidates] | None = None
        self._grazing = False

    def anticipate(self, camera_T_world: Pose) -> None:
        """Chooses the patches for a frame at about that pose, so that its pass need not."""
        self._candidates(camera_T_world).best((DENSE if self._grazing else FINE).cells_px)

    def rehearse(self, pyramid: np.ndarray, camera_T_world: Pose) -> Alignment | None:
        """A plain pass with the patches that were anticipated, which leaves them as they are."""
        if not self._placed:
            return None
        twin = copy(self)
        twin._placed, twin._grazing = (camera_T_world, self._placed[1]), False
        return twin.run(FROM_CLOSE, pyramid, camera_T_world, Forecast())

    def is_soft(self, displacement_m: float) -> bool:
        return is_soft(displacement_m, self._depth_m)

    def accepts(self, alignment: Alignment) -> bool:
        is_bent = self.is_soft(alignment.moved_m / ALIGNMENT.doubtful_softness) and alignment.basis is Basis.WHOLE
        return alignment.support >= (ALIGNMENT.sure_support if is_bent else ALIGNMENT.min_support)

    def approach(self, grid: SearchGrid, pyramid: np.ndarray, start: Pose) -> GridMatches:
        """One rigid step from afar."""
        candidates = self._index.candidates(self._index.nearby(start, grazing=grid is CHECK), start)
        return self._match(grid, pyramid, start, candidates, Forecast())

    def run(
        self, grids: tuple[SearchGrid, ...], pyramid: np.ndarray, start: Pose, forecast: Forecast
    ) -> Alignment | None:
        """One pass."""
        if self._grazing != (DENSE in grids):
            self._placed, self._grazing = None, DENSE in grids
        pose, candidates = start, self._candidates(start)
        for grid in grids:
            last = self._match(grid, pyramid, start := pose, candidates, forecast)
            pose, _, rows, points_m, matches = found = last.found
        if len(matches) < ALIGNMENT.min_agreeing:
            return None
        # The fit is of the wall as it was mapped, and as a global shutter would show it.
        _restore(matches, last.shifts_px - forecast.shutter_shifts_px(pose, points_m))
        if forecast.wall:
            found = found._replace(points_m=(points_m := self._patches.points_m.take(rows, axis=0)))
        if grid is DENSE:
            all_support = last.support(np.ones(len(rows)))
            fit = fit_hard(self._matrix, found, self._patches.axes_m, self._depth_m, forecast, all_support)
        else:
            fit = fit_plain(self._matrix, found, self._depth_m, forecast)
        agreeing, bearing, support, wall = fit.agreeing, fit.bearing, last.support(fit.agreeing), None
        if grid is DENSE:
            step = np.abs(step_between(start, pose) / self._units).max()
            settled = support > ALIGNMENT.settled_support or step < ALIGNMENT.settled_step
        else:
            is_rigid = not self.is_soft(fit.moved_m / ALIGNMENT.rigid_share)
            needed = ALIGNMENT.rigid_support if is_rigid else ALIGNMENT.settled_support
            settled = support > needed and not self.is_soft(fit.moved_m)
        if self.is_soft(fit.moved_m):
            envelope_m2 = np.full(len(rows), fit.moved_m**2) if fit.envelope_m2 is None else fit.envelope_m2
            wall = SeenWall.of(self._view, fit.fit, rows, points_m, matches, envelope_m2).select(agreeing)
        support *= np.count_nonzero(agreeing) >= ALIGNMENT.min_agreeing
        borne = rows[bearing], points_m[bearing], matches.compress(bearing)
        pose, covariance, sizes_m = fit.fit.camera_T_world, fit.fit.covariance, (fit.moved_m, fit.displacement_m)
        basis, lead, misfit_m = fit.basis, fit.lead, fit.fit.size_m
        return Alignment(pose, covariance, *borne, support, settled, *sizes_m, basis, lead, wall, misfit_m)

    def change_of_shape(
        self, earlier: Alignment, pyramid: np.ndarray, forecast: Forecast, now: Alignment
    ) -> Change | None:
        """Of the wall since an earlier frame saw it. None if too few patches are seen in both frames."""
        pose, matrix, wall = now.camera_T_world, self._matrix, earlier.wall
        assert wall
        matches, *_ = replace(forecast, wall=now.wall).match(
            pyramid, self._patches, wall.rows, matrix, pose, DENSE.radius
        )
        found = matches["found"]
        if np.count_nonzero(found) < ALIGNMENT.min_agreeing:
            return None
        seen_m, matches = wall.seen_m[found], matches.compress(found)
        rays = unit(seen_m - earlier.camera_T_world.inverse().position_m)
        doubt_m = earlier.moved_m * (1.0 if earlier.basis is Basis.WHOLE else ALIGNMENT.contracted_doubt)
        size_m, lead = fit_change(matrix, pose, seen_m, matches, rays, doubt_m, self._depth_m)
        return Change(size_m / now.moved_m, lead)

    def _candidates(self, camera_T_world: Pose) -> Candidates:
        """The patches to choose from at about that pose."""
        if not (self._placed and gap(self._placed[0], camera_T_world, self._depth_m) < ALIGNMENT.same_patches):
            nearby = self._index.nearby(camera_T_world, ALIGNMENT.margin_px, self._grazing)
            self._placed = camera_T_world, self._index.candidates(nearby, camera_T_world)
        return self._placed[1]

    def _match(
        self, grid: SearchGrid, pyramid: np.ndarray, start: Pose, candidates: Candidates, forecast: Forecast
    ) -> GridMatches:
        """The pose stays as it was unless enough patches are found."""
        rows = candidates.best(grid.cells_px)
        tried, points_m, shifts_px = forecast.match(pyramid, self._patches, rows, self._matrix, start, grid.radius)
        rows, points_m, matches, shifts_px = (
            each.compress(tried["found"], 0) for each in (rows, points_m, tried, shifts_px)
        )
        self._index.widen(matches, rows, start)
        if len(matches) < ALIGNMENT.min_matches:
            pose, chi2 = start, np.full(len(matches), np.inf)
        else:
            pose, chi2 = resect(self._matrix, start, points_m, matches, grid.slacks_px, self._strides)
        return GridMatches(
            Found(pose, chi2, rows, points_m, matches), shifts_px, int(np.count_nonzero(tried["visible"]))
        )


def _restore(matches: np.ndarray, shifts_px: np.ndarray) -> None:
    matches["x"] += shifts_px[:, 0]
    matches["y"] += shifts_px[:, 1]
