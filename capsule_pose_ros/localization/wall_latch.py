"""Pools the evidence of many frames on whether the wall still has the shape that was mapped.

In some views a changed wall looks just like another pose. Those are the frames that pass a check of their own, and they
are the wrong ones. So once a misfit has shown, the output is held until the frames have fitted for a while.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.tracking.alignment import Aligner, Alignment
from capsule_pose_ros.tracking.forecast import Basis
from capsule_pose_ros.tracking.search import Search


@dataclass(frozen=True)
class WallSettings:
    """A frame's strain is the error bound that the wall's displacement gives it, as a share of the tolerances.

    These were set on simulated walls that sway, contract, and are bent for good by waves of 7 to 20 cm.
    """

    # A bound of more than this many displacements is that of a weak view, and says nothing about the wall.
    most_lever: float = 15.0
    # The running mean takes in each frame at this rate, so that one bad alignment does not latch.
    rate: float = 0.3
    # A wall that keeps a new shape may have been turned and shifted by far more than any one view shows, so it is
    # allowed little strain. So is one that has not been watched yet. A swaying wall stays about where it was mapped.
    reshaped_limit: float = 0.3
    swaying_limit: float = 0.85
    # A mean strain of so many times the limit latches, and must then stay below that for a while: for a new shape,
    # long enough to look elsewhere.
    latching: float = 1.1
    reshaped_hold_s: float = 10.0
    swaying_hold_s: float = 1.0
    # A mean strain below this is a wall at rest, which releases at once.
    resting: float = 0.15
    # Frames this far apart are compared. `change_of_shape` is under 0.2 for a new shape, and 0.35 or more in a sway.
    comparing_s: float = 0.65
    swaying_change: float = 0.28
    # A wrong lens gives more than a new shape. Where that is possible, it takes this much.
    restless_change: float = 0.8
    # The geometric mean of that takes in each comparison at this rate. It starts from that of a new shape, unless the
    # wall has set off from rest before our eyes. A strain that leaps by `sudden_strain` in a frame may be a lens.
    change_rate: float = 0.3
    reshaped_change: float = 0.15
    stirring_change: float = 0.4
    sudden_strain: float = 0.35
    # After so many comparisons, a lens would have shown itself.
    sudden_comparisons: int = 5
    # One comparison is too noisy to say that the wall moves.
    least_comparisons: int = 2
    # Of a wall that keeps a dent, either part may be the one in place. So a resting part counts only while enough of
    # so many comparisons have shown this change in the remainder.
    recent_comparisons: int = 12
    contracting_change: float = 0.12


WALL = WallSettings()


class WallLatch:
    def __init__(self, aligner: Aligner, tolerances: Tolerances) -> None:
        self._aligner, self.tolerances = aligner, tolerances
        self._hold_s, self._comparisons = 0.0, 0
        self._earlier: Alignment | None = None
        # A map that is still growing here takes up any shape that stays, so only a wall that moves can misfit it.
        self.is_young = False
        self.reset()

    def reset(self) -> None:
        self._strain: float | None = None
        self._changes: deque[float] = deque(maxlen=WALL.recent_comparisons)
        self._contracts, self._earlier, self._since_s = False, None, 0.0
        self._release(WALL.reshaped_change)

    def forget_rows(self) -> None:
        """The map has been replaced, so no earlier frame can be compared with the next."""
        self._earlier = None

    @property
    def is_latched(self) -> bool:
        return self._hold_s > 0

    def admits(
        self,
        search: Search,
        alignment: Alignment,
        covariance: np.ndarray,
        period_s: float,
        may_be_lens: bool,
        trusts_rest: bool,
    ) -> bool:
        """Takes in a frame. `covariance` is that of its alignment. A wrong lens can look like a sway."""
        # A gap in the frames is no evidence.
        period_s = min(period_s, WALL.comparing_s)
        self._compare(search, alignment, period_s)
        if alignment.basis is not Basis.WHOLE:
            if is_trusted := trusts_rest and self._contracts:
                self._strain = 0.0
                self._release(WALL.stirring_change)
            return is_trusted
        is_soft = self._aligner.is_soft(alignment.displacement_m)
        most = min(WALL.most_lever * alignment.displacement_m / self.tolerances.position_m, 2.0)
        strain = min(self.tolerances.share_used(covariance), most) if is_soft else 0.0
        if self._strain is not None and not self._comparisons and strain > self._strain + WALL.sudden_strain:
            self._came_suddenly = True
        self._strain = strain if self._strain is None else self._strain + WALL.rate * (strain - self._strain)
        if self._strain < WALL.resting:
            self._release(WALL.stirring_change if strain < WALL.reshaped_limit else WALL.reshaped_change)
            return strain <= WALL.reshaped_limit
        sways = self._change > (WALL.restless_change if self._came_suddenly or may_be_lens else WALL.swaying_change)
        sways = self.is_young or (sways and (self._has_stirred or self._comparisons >= WALL.least_comparisons))
        limit, hold_s = (
            (WALL.swaying_limit, WALL.swaying_hold_s) if sways else (WALL.reshaped_limit, WALL.reshaped_hold_s)
        )
        self._hold_s = hold_s if self._strain > WALL.latching * limit else min(self._hold_s - period_s, hold_s)
        return not self.is_latched and max(strain, self._strain) <= limit

    def _release(self, change: float) -> None:
        self._hold_s, self._has_stirred = 0.0, change > WALL.swaying_change
        self._came_suddenly = False
        self._change, self._comparisons = change, 0

    def _compare(self, search: Search, alignment: Alignment, period_s: float) -> None:
        self._since_s += period_s
        if not alignment.wall:
            self._earlier = None
            return
        if self._earlier and self._since_s < WALL.comparing_s:
            return
        earlier, frame = self._earlier, (search.pyramid, search.forecast, alignment)
        change = self._aligner.change_of_shape(earlier, *frame) if earlier else None
        if change is not None:
            self._change *= (min(max(change, 0.07), 1.5) / self._change) ** WALL.change_rate
            self._comparisons += 1
            self._came_suddenly &= self._comparisons <= WALL.sudden_comparisons
            self._changes.append(change)
            self._contracts = sum(each > WALL.contracting_change for each in self._changes) >= WALL.least_comparisons
        self._earlier, self._since_s = alignment, 0.0
