"""Decides how many passes of alignment a frame gets, and from which grids."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.alignment import (
    ALIGNMENT,
    CHECK,
    DENSE,
    DENSE_MIDDLE,
    FROM_APPROACH,
    FROM_CLOSE,
    WIDE,
    Aligner,
    Alignment,
    GridMatches,
    SearchGrid,
)
from capsule_pose_ros.tracking.forecast import Forecast
from capsule_pose_ros.vision.resection import OUTLIERS


class SearchSettings(NamedTuple):
    """How much work a frame gets. `Alignment` defines the support."""

    # One fold matches any other, so wrong places reach a support of 0.25. Short of a sure one, this share of patches
    # must pin the pose in both directions. Few wrong starts reach that, and few right ones do not.
    min_pinning: float = 0.07
    # The share is of so many more patches than were tried, since a few can agree by chance.
    chance_tries: int = 20
    # From afar, `WIDE` is repeated until its support is this good. With less, the view counts as faint.
    approached_support: float = 0.4
    # After each try, a start below its entry is given up.
    approach_supports: tuple[float, ...] = (0.02, 0.07, 0.1, 0.13)
    # One try costs about this share of a pass.
    approach_passes: float = 0.25
    # From here up to a settled support, an alignment may be on its way to the right pose. It gets more passes while
    # each multiplies its support by `min_progress`.
    hopeless_support: float = 0.07
    min_progress: float = 1.1
    max_passes: int = 3
    # This bounds the cost of a frame: after so many passes in all, each start that is still to be tried gets just one.
    frame_passes: int = 4


SEARCH = SearchSettings()
FAINT = (DENSE_MIDDLE, DENSE)


class Approach(NamedTuple):
    """Where one step from afar has led, and whether that is worth aligning."""

    camera_T_world: Pose
    support: float
    is_promising: bool

    @staticmethod
    def of(grid: GridMatches) -> "Approach":
        matches, agreeing = grid.found.matches, grid.found.chi2 < OUTLIERS.half_weight_chi2
        # 1 for a match that is as sure in every direction, and 0 for one on a straight edge.
        roundness = 4 * (matches["xx"] * matches["yy"] - matches["xy"] ** 2) / (matches["xx"] + matches["yy"]) ** 2
        pinning, support = roundness**2 @ agreeing / (grid.tries + SEARCH.chance_tries), grid.support(agreeing)
        is_promising = support >= ALIGNMENT.sure_support or pinning >= SEARCH.min_pinning
        return Approach(grid.found.camera_T_world, support, is_promising)


class Search:
    """All the alignments of one frame."""

    def __init__(self, aligner: Aligner, pyramid: np.ndarray, forecast: Forecast | None = None) -> None:
        self._aligner, self.pyramid, self.forecast = aligner, pyramid, forecast or Forecast()
        self.passes_run = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether a clear view of a rigid wall is expected."""
        return not (self.forecast.is_faint or self._aligner.is_soft(self.forecast.moved_m))

    def align_from_afar(
        self, camera_T_world: Pose, is_wanted: Callable[[Pose], bool] = lambda _: True, may_be_far: bool = True
    ) -> Alignment | None:
        """Gives up early on a start that the frame does not bear out, or that leads to a pose that is not wanted.

        The near look comes first: in a faint view, the few patches of the wide one would throw a good start off.
        """
        if not is_wanted(camera_T_world):
            return None
        step = self._approach(CHECK, camera_T_world)
        if may_be_far and not step.is_promising:
            step = step._replace(camera_T_world=camera_T_world)
            for least_support in SEARCH.approach_supports:
                step = self._approach(WIDE, step.camera_T_world)
                if step.support <= least_support:
                    return None
                if step.support > SEARCH.approached_support:
                    break
        if not (step.is_promising and is_wanted(step.camera_T_world)):
            return None
        return self.align(step.camera_T_world, FROM_APPROACH if step.support > SEARCH.approached_support else FAINT)

    def align(
        self, camera_T_world: Pose, grids: tuple[SearchGrid, ...], passes: int = SEARCH.max_passes
    ) -> Alignment | None:
        """None unless the frame bears the result out."""
        if self.forecast.is_faint:
            grids = (DENSE,) if grids is FROM_CLOSE else FAINT
        elif self._aligner.is_soft(self.forecast.moved_m):
            grids = (*grids[:-1], DENSE)
        last_pass = min(self.passes_run + passes, SEARCH.frame_passes)
        result, to_beat = self._run(grids, camera_T_world), SEARCH.hopeless_support
        while result and not result.settled and result.support >= to_beat and self.passes_run + 1 <= last_pass:
            to_beat = SEARCH.min_progress * result.support
            result = self._run((DENSE,) if result.support > ALIGNMENT.settled_support else FAINT, result.camera_T_world)
        return result if result and self._aligner.accepts(result) else None

    def settle(self, alignment: Alignment) -> Alignment | None:
        """For a pose that is close, on a wall that has begun to move. None for any other."""
        is_close = alignment.support > ALIGNMENT.settled_support
        return self.align(alignment.camera_T_world, (DENSE,)) if is_close else None

    def _approach(self, grid: SearchGrid, start: Pose) -> Approach:
        self.passes_run += SEARCH.approach_passes
        return Approach.of(self._aligner.approach(grid, self.pyramid, start))

    def _run(self, grids: tuple[SearchGrid, ...], start: Pose) -> Alignment | None:
        self.passes_run += 1
        return self._aligner.run(grids, self.pyramid, start, self.forecast)
