"""What the alignments of one track have shown so far: how the wall moves, and whether the place is right."""

from dataclasses import dataclass, replace

import numpy as np

from capsule_pose_ros.tracking.alignment import ALIGNMENT, Alignment
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.sweep import Sweep


@dataclass(frozen=True)
class HistorySettings:
    # A wall that has just moved is still soft, even where one frame shows little of it. The next frame assumes this
    # share of the displacement's running mean, which takes in each frame at this rate.
    assumed_displacement: float = 0.8
    displacement_rate: float = 0.3
    # A pose that is carried on over moving wall drifts with that wall, by this share of its displacement a second. The
    # wall's distance is off too, so it also drifts by so many displacements for each such distance that it travels.
    drift_per_s: float = 0.4
    drift_per_distance: float = 1.2
    # Now and then, some part of a bent wall seems to rest. So resting parts are trusted once so many frames have shown
    # one beside wall that has moved by this share of the depth. Each other frame keeps this share of that count.
    trusted_frames: float = 2.5
    clearly_moved: float = 0.014
    kept_trust: float = 0.93
    # Below this support a view is faint, and the next one gets more patches.
    faint_support: float = 0.45
    # One frame with a sure support proves its place. Fainter ones prove it together, once what they have above half of
    # that adds up to this. Mirrored and foreign views stay under the half.
    proving_sum: float = 0.3
    # A track that falls to this share of its support, and below a sure one, may have slipped.
    slipping: float = 0.7


HISTORY = HistorySettings()


class History:
    def __init__(self, sweep: Sweep, depth_m: float) -> None:
        self._sweep, self._depth_m = sweep, depth_m
        self.forget()

    def forget(self) -> None:
        self._last: Alignment | None = None
        self._moved_m = self._rest_trust = self._proof = self._elapsed_s = 0.0

    def forget_rows(self) -> None:
        """The map has been replaced."""
        if self._last and self._last.wall:
            self._last = replace(self._last, wall=self._last.wall._replace(rows=np.zeros(0, int)))

    def forget_wall(self) -> None:
        """What looked like a displacement was the lens."""
        self._moved_m, self._last = 0.0, self._last and replace(self._last, wall=None, basis=Basis.WHOLE)

    @property
    def is_proven(self) -> bool:
        return self._proof >= HISTORY.proving_sum

    @property
    def trusts_basis(self) -> bool:
        """Whether the last pose was fitted to something that can be relied on."""
        return not self._last or self._last.basis is Basis.WHOLE or self._rest_trust >= HISTORY.trusted_frames

    def forecast(self, period_s: float) -> Forecast:
        """For the frame that has just come."""
        self._elapsed_s += period_s
        if not (last := self._last):
            return Forecast(self._sweep)
        moved_m, carried = HISTORY.assumed_displacement * self._moved_m, None
        if last.basis is not Basis.WHOLE and self.trusts_basis:
            distance_m = np.median(last.camera_T_world.apply(last.points_m)[:, 2])
            per_s = HISTORY.drift_per_s + HISTORY.drift_per_distance * self._sweep.speed_m_s / distance_m
            drift = per_s * self._elapsed_s * self._moved_m / np.repeat([1.0, distance_m], 3)
            carried = last.covariance + np.diag(drift * (drift + 2 * np.sqrt(last.covariance.diagonal())))
        return Forecast(self._sweep, moved_m, last.wall, last.basis, carried, last.support < HISTORY.faint_support)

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
        self._last, self._elapsed_s, self._proof = alignment, 0.0, self._proof * is_same_track
        is_clear = (
            alignment.moved_m > HISTORY.clearly_moved * self._depth_m or self._rest_trust >= HISTORY.trusted_frames
        )
        if alignment.basis is Basis.RESTING and is_clear:
            self._rest_trust = min(self._rest_trust + 1, 5 * HISTORY.trusted_frames)
        elif alignment.basis is not Basis.CARRIED:
            self._rest_trust *= HISTORY.kept_trust
        if alignment.support >= ALIGNMENT.sure_support:
            self._proof = HISTORY.proving_sum
        elif not self.is_proven:
            self._proof = max(self._proof + alignment.support - ALIGNMENT.sure_support / 2, 0.0)
