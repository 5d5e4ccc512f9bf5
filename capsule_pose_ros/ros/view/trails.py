"""The last half minute of the estimate and of the truth, ready to be drawn in the estimate's frame."""

from collections import deque

import numpy as np

from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.similarity import fit_similarity, spans_a_plane

TRAIL_NS = 30 * 10**9
STEP_NS = 100_000_000
# The estimate's line is broken where a step took this many times the usual.
GAP_STEPS = 2.5
# Dots that touched would hide the line that they lie on.
DOT_STEPS = 4


class Trail:
    """The first position of each tenth of a second, so that the estimate and the truth keep the same frames."""

    def __init__(self) -> None:
        self.frame_id = ""
        self._rows: deque[tuple[int, np.ndarray]] = deque(maxlen=TRAIL_NS // STEP_NS)

    def add(self, stamp_ns: int, frame_id: str, position_m: np.ndarray) -> None:
        """Another frame, or time going back, starts it afresh."""
        if frame_id != self.frame_id or self.goes_back(stamp_ns):
            self.frame_id = frame_id
            self._rows.clear()
        if not self._rows or stamp_ns // STEP_NS > self._rows[-1][0] // STEP_NS:
            self._rows.append((stamp_ns, position_m))

    def goes_back(self, stamp_ns: int) -> bool:
        return bool(self._rows) and stamp_ns < self._rows[-1][0]

    def trajectory(self) -> Trajectory:
        stamps_ns = np.array([stamp_ns for stamp_ns, _ in self._rows], np.int64)
        positions_m = np.array([position_m for _, position_m in self._rows]).reshape(-1, 3)
        return Trajectory(stamps_ns, positions_m, np.tile([0.0, 0.0, 0.0, 1.0], (len(stamps_ns), 1)))

    def segments_m(self) -> np.ndarray:
        """(n, 2, 3), without the steps across a loss."""
        path = self.trajectory()
        steps_ns, segments_m = np.diff(path.stamps_ns), np.stack([path.positions_m[:-1], path.positions_m[1:]], axis=1)
        return segments_m[steps_ns < GAP_STEPS * np.median(steps_ns)] if len(steps_ns) else segments_m

    def beside(self, estimate: "Trail") -> tuple[np.ndarray, np.ndarray]:
        """Dots (n, 3) in the estimate's frame. Into another frame they are fitted by Sim(3), once that is determined.

        The fit also gives errors (m, 3): the age in seconds, this trail's metres, and NaN for the rotation.
        """
        own, other, nothing = self.trajectory(), estimate.trajectory(), np.zeros((0, 3))
        dots_m = own.positions_m[own.stamps_ns // STEP_NS % DOT_STEPS == 0]
        if self.frame_id == estimate.frame_id or not estimate.frame_id:
            return dots_m, nothing
        stamps_ns, own_rows, other_rows = np.intersect1d(own.stamps_ns, other.stamps_ns, return_indices=True)
        ages_s = (own.stamps_ns[-1:] - stamps_ns) * 1e-9
        own, other = own.select(own_rows), other.select(other_rows)
        if not (spans_a_plane(own.positions_m) and spans_a_plane(other.positions_m)):
            return nothing, nothing
        own_T_other, scale = fit_similarity(other, own)
        errors_m = np.linalg.norm(own_T_other.apply(scale * other.positions_m) - own.positions_m, axis=1)
        return own_T_other.inverse().apply(dots_m) / scale, np.column_stack([ages_s, errors_m, np.nan * errors_m])
