"""What the alignments of one track have shown so far: how the wall moves, and whether the place is right."""

import math
from dataclasses import dataclass, replace

from capsule_pose_ros.tracking.alignment import ALIGNMENT, Alignment
from capsule_pose_ros.tracking.course import Course
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.sweep import Sweep
from capsule_pose_ros.tracking.wall_fit import WALL_FIT


@dataclass(frozen=True)
class HistorySettings:
    # A wall that has just moved is still soft, even where one frame shows little of it. The next frame assumes this
    # share of the displacement's running mean, which takes in each frame at this rate.
    assumed_displacement: float = 0.8
    displacement_rate: float = 0.3
    # Evidence that the wall contracts is counted in seconds. A frame counts in full if its lead is this far from a
    # telling one, and stands for at least and at most these times.
    full_lead: float = 40.0
    frame_s: tuple[float, float] = (0.04, 0.08)
    # Some views of a contraction look like a sway, but hardly any of a bent wall like a contraction. So a lead
    # counts this many times as much as a shortfall.
    lead_gain: float = 3.0
    # The wall contracts above this evidence, which stays within these limits, and fades over this time.
    contracting_s: float = 0.3
    evidence_limits_s: tuple[float, float] = (-1.0, 3.0)
    fading_s: float = 20.0
    # Below this support a view is faint, and the next one gets more patches.
    faint_support: float = 0.45
    # One frame with a sure support proves its place. Fainter ones prove it together, once what they have above half of
    # that adds up to this. Mirrored and foreign views stay under the half.
    proving_sum: float = 0.3
    # A track that falls to this share of its support, and below a sure one, may have slipped.
    slipping: float = 0.7


HISTORY = HistorySettings()


class History:
    """`is_young` is as in `Forecast`."""

    def __init__(self, sweep: Sweep, depth_m: float) -> None:
        self._sweep, self._depth_m, self.is_young = sweep, depth_m, False
        self.forget()

    def forget(self) -> None:
        self._last: Alignment | None = None
        self._course: Course | None = None
        self._moved_m = self._evidence_s = self._proof = self._elapsed_s = 0.0

    def forget_wall(self) -> None:
        """What looked like a displacement was the lens or the shutter."""
        self._moved_m, self._last, self._course = 0.0, self._last and replace(self._last, wall=None), None

    @property
    def is_proven(self) -> bool:
        return self._proof >= HISTORY.proving_sum

    @property
    def contracts(self) -> bool:
        return self._evidence_s > HISTORY.contracting_s

    def forecast(self, period_s: float) -> Forecast:
        """For the frame that has just come."""
        self._elapsed_s += period_s
        if not (last := self._last):
            return Forecast(self._sweep, is_young=self.is_young)
        moved_m, is_faint = HISTORY.assumed_displacement * self._moved_m, last.support < HISTORY.faint_support
        self._course = self._course and self._course.advanced(period_s)
        return Forecast(self._sweep, moved_m, last.wall, self.contracts, is_faint, self._course, self.is_young)

    def _has_slipped(self, alignment: Alignment) -> bool:
        return alignment.support < min(
            HISTORY.slipping * self._last.support if self._last else 1.0, ALIGNMENT.sure_support
        )

    def is_doubtful(self, alignment: Alignment) -> bool:
        """Whether recognition might well find a better place than this tracked one."""
        return self._has_slipped(alignment) or (not self.is_proven and alignment.support < ALIGNMENT.sure_support)

    def follow(self, alignment: Alignment, is_same_track: bool) -> None:
        is_same_track = is_same_track and not self._has_slipped(alignment)
        self._moved_m += (HISTORY.displacement_rate if self._last else 1.0) * (alignment.moved_m - self._moved_m)
        self._weigh(alignment, is_same_track)
        self._steer(alignment, is_same_track)
        self._last, self._elapsed_s, self._proof = alignment, 0.0, self._proof * is_same_track
        if alignment.support >= ALIGNMENT.sure_support:
            self._proof = HISTORY.proving_sum
        elif not self.is_proven:
            self._proof = max(self._proof + alignment.support - ALIGNMENT.sure_support / 2, 0.0)

    def _steer(self, alignment: Alignment, is_same_track: bool) -> None:
        seen = alignment.camera_T_world, alignment.doubt * alignment.covariance
        if alignment.basis is Basis.WHOLE:
            self._course = None
        elif self._course and is_same_track:
            self._course = self._course.through(*seen)
        else:
            self._course = Course.at(*seen, self._depth_m)

    def _weigh(self, alignment: Alignment, is_same_track: bool) -> None:
        """Where the track breaks, the wall may have been reseated, so a contraction has to show itself again."""
        (least_s, most_s), (shortest_s, longest_s) = HISTORY.evidence_limits_s, HISTORY.frame_s
        kept_s = self._evidence_s if is_same_track else min(self._evidence_s, 0.0)
        share = (alignment.lead - WALL_FIT.telling_lead) / HISTORY.full_lead if alignment.lead else 0.0
        if alignment.basis is not Basis.RESTING and alignment.support < ALIGNMENT.moving_support:
            share = min(share, 0.0)
        vote = max(share, -1.0) if share < 0 else HISTORY.lead_gain * min(share, 1.0)
        added_s = vote * min(max(self._elapsed_s, shortest_s), longest_s)
        self._evidence_s = min(max(kept_s * math.exp(-self._elapsed_s / HISTORY.fading_s) + added_s, least_s), most_s)
