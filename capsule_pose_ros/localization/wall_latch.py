"""Pools the evidence of many frames on whether the wall still has the shape that was mapped.

In some views a changed wall looks just like another pose. Those are the frames that pass a check of their own, and they
are the wrong ones. So once a misfit has shown, the output is held until the frames have fitted for a while.
"""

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
    # Frames are compared with an earlier one, this far apart while it is not known that the wall sways, and then that
    # far. A slow sway takes time to show, so the earlier one is kept for up to the longest time.
    comparing_s: tuple[float, float] = (0.19, 0.6)
    longest_s: float = 1.5
    # A `Change` with this lead and share is a vote for a sway. A rolling shutter that has yet to be learned gives
    # a new shape such a vote now and then.
    changed_lead: float = 7.0
    changed_share: float = 0.2
    # A wrong lens seems to change too, as the camera turns. Where that is possible, it takes this share.
    restless_share: float = 0.8
    # The wall sways from this many net votes on, and no more than the second number are kept. Many views
    # show little of a slow sway, so only so many votes a second are cast against it.
    swaying_votes: float = 2.0
    most_votes: float = 7.0
    against_per_s: float = 0.5
    # A wall that sets off from rest before our eyes sways, unless its strain leaps by this much in a frame. That may be
    # a lens, which would show itself within this time.
    sudden_strain: float = 0.35
    sudden_s: float = 3.3
    # What a view shows of a sway is chance, and says little about the part that passes for a move of the camera. So
    # its size is a mean over this time, which changes a frame's covariance by a factor within these limits. The
    # lower one is reached only after that time.
    sway_memory_s: float = 3.0
    sway_gains: tuple[float, float] = (0.5, 2.5)
    # From the top of a bulge that stays, the wall around it looks like a contraction. So a contraction releases a latch
    # only if it has been seen to move within the first time. Until it has, it serves for no more than the second.
    moving_s: float = 20.0
    longest_still_s: float = 3.0


WALL = WallSettings()


class WallLatch:
    """`gain` is a factor on the covariance of the last frame's fit."""

    def __init__(self, aligner: Aligner, tolerances: Tolerances) -> None:
        self._aligner, self.tolerances = aligner, tolerances
        # A map that is still growing here takes up any shape that stays, so only a wall that moves can misfit it.
        self.is_young = self._is_watched = False
        self._hold_s = self._sudden_s = self._votes = self._swayed_s = 0.0
        self.reset()

    def reset(self) -> None:
        self._strain: float | None = None
        self._moving_s = self._still_s = self._sway_m2 = 0.0
        self.gain = 1.0
        self.forget_frames()
        self._release(has_rested=False)

    def forget_frames(self) -> None:
        """The map or the camera has been changed, so no earlier frame can be compared with the next."""
        self._earlier: Alignment | None = None
        self._since_s = self._compared_s = self._due_s = 0.0

    def doubt_rest(self) -> None:
        """A lens on trial can make a bent wall look as if it rested, and then as if it had set off."""
        self._votes = 0.0

    @property
    def is_latched(self) -> bool:
        return self._hold_s > 0

    @property
    def sways(self) -> bool:
        """Whether the wall has been seen to change its shape."""
        return self._is_watched and self._votes >= WALL.swaying_votes

    def admits(
        self, search: Search, alignment: Alignment, covariance: np.ndarray, period_s: float, may_be_lens: bool
    ) -> bool:
        """Takes in a frame. `covariance` is that of its alignment. A wrong lens can look like a sway."""
        # A gap in the frames is no evidence.
        period_s = min(period_s, WALL.comparing_s[1])
        self._sudden_s, self._moving_s = self._sudden_s - period_s, self._moving_s - period_s
        self.gain = 1.0
        if alignment.basis is not Basis.WHOLE:
            return self._admits_contraction(search, alignment, period_s)
        self._still_s, was_watched = max(self._still_s - period_s, 0.0), self._is_watched
        self._compare(search, alignment, period_s, may_be_lens)
        is_soft = self._aligner.is_soft(alignment.displacement_m)
        if is_soft:
            self._pool_sway(alignment.displacement_m, period_s)
        most = min(WALL.most_lever * alignment.displacement_m / self.tolerances.position_m, 2.0)
        strain = min(self.tolerances.share_used(self.gain * covariance), most) if is_soft else 0.0
        if self._strain is not None and not was_watched and strain > self._strain + WALL.sudden_strain:
            self._votes, self._sudden_s = 0.0, WALL.sudden_s
        self._strain = strain if self._strain is None else self._strain + WALL.rate * (strain - self._strain)
        if self._strain < WALL.resting:
            self._release(has_rested=strain < WALL.reshaped_limit)
            return strain <= (WALL.swaying_limit if self.is_young else WALL.reshaped_limit)
        sways = self.is_young or (self._votes >= WALL.swaying_votes and (self._is_watched or not may_be_lens))
        limit, hold_s = (
            (WALL.swaying_limit, WALL.swaying_hold_s) if sways else (WALL.reshaped_limit, WALL.reshaped_hold_s)
        )
        # A hold that was meant for a new shape ends once the wall is seen to sway.
        left_s = 0.0 if self._hold_s > hold_s else self._hold_s - period_s
        self._hold_s = hold_s if self._strain > WALL.latching * limit else left_s
        return not self.is_latched and max(strain, self._strain) <= limit

    def _pool_sway(self, displacement_m: float, period_s: float) -> None:
        self._swayed_s = min(self._swayed_s + period_s, WALL.sway_memory_s)
        self._sway_m2 += (period_s / self._swayed_s if self._swayed_s else 1.0) * (displacement_m**2 - self._sway_m2)
        if self.sways and not self.is_young:
            least, most = WALL.sway_gains
            self.gain = min(
                max(self._sway_m2 / displacement_m**2, least ** (self._swayed_s / WALL.sway_memory_s)), most
            )

    def _admits_contraction(self, search: Search, alignment: Alignment, period_s: float) -> bool:
        if self._moving_s < WALL.moving_s / 2:
            self._compare(search, alignment, period_s, False)
        self._still_s = 0.0 if self._moving_s > 0 else self._still_s + period_s
        if self._moving_s <= 0 and (self.is_latched or self._still_s > WALL.longest_still_s):
            self._hold_s = WALL.reshaped_hold_s
            return False
        self._strain = 0.0
        self._release(has_rested=False)
        return True

    def _release(self, has_rested: bool) -> None:
        self._hold_s = self._sudden_s = self._swayed_s = 0.0
        self._votes, self._is_watched = has_rested * WALL.swaying_votes, False

    def _compare(self, search: Search, alignment: Alignment, period_s: float, may_be_lens: bool) -> None:
        self._since_s += period_s
        if not alignment.wall:
            self._earlier = None
            return
        if self._earlier and self._since_s < self._due_s:
            return
        change = self._earlier and self._aligner.change_of_shape(
            self._earlier, search.pyramid, search.forecast, alignment
        )
        differs = change and change.lead > WALL.changed_lead
        share = WALL.restless_share if may_be_lens or self._sudden_s > 0 else WALL.changed_share
        has_changed = change and differs and change.share > share
        if differs and alignment.basis is not Basis.WHOLE:
            self._moving_s = WALL.moving_s
        if has_changed or (change and self._since_s >= WALL.comparing_s[1]):
            vote = 1.0 if has_changed else -WALL.against_per_s * (self._since_s - self._compared_s)
            self._votes, self._is_watched = min(max(self._votes + vote, 0.0), WALL.most_votes), True
        if has_changed or not change or self._since_s >= WALL.longest_s:
            self._earlier, self._since_s = alignment, 0.0
        self._compared_s = self._since_s
        self._due_s = self._since_s + WALL.comparing_s[int(self._votes > WALL.swaying_votes)]
