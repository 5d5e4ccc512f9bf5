"""The live error: of each pose, over the last stretch, and whether a time offset explains it."""

from collections import deque

import numpy as np

from capsule_pose_ros.core.delay import fit_delay
from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.pose_rows import trajectory_from_rows
from capsule_pose_ros.ros.cdr import Row

WINDOW_POSES = 400
MIN_OFFSET_POSES = 50
# Velocities come from poses at most this far apart.
MAX_STEP_S = 0.2
# A time offset is reported when it is this large, and explains this share of the position error's variance.
MIN_OFFSET_S = 0.01
MIN_EXPLAINED_SHARE = 0.5
# No model of a stomach is usually this far off, so the truth is not that of the same thing.
FAR_OFF_MM, FAR_OFF_DEG = 30.0, 15.0


class Scorer:
    def __init__(self) -> None:
        self.has_time_offset = self.is_far_off = False
        self._count = self._count_taken = 0
        # Seconds, the true position, the position error's vector, its length, and the rotation error.
        self._window: deque[np.ndarray] = deque(maxlen=WINDOW_POSES)

    def score(self, estimates: dict[int, Row], truth: Trajectory) -> list[list[float]]:
        """Metres and radians for each estimate whose stamp `truth` has."""
        truth = truth.select(np.isin(truth.stamps_ns, list(estimates)))
        if not len(truth):
            return []
        estimate = trajectory_from_rows(truth.stamps_ns, [estimates[stamp] for stamp in truth.stamps_ns.tolist()])
        errors = np.column_stack(pose_errors(estimate, truth))
        misses_m = estimate.positions_m - truth.positions_m
        self._window.extend(np.column_stack([truth.stamps_ns * 1e-9, truth.positions_m, misses_m, errors]))
        self._count += len(truth)
        return errors.tolist()

    def take_figures(self, has_truth: bool = True) -> dict[str, object]:
        """Over the last `WINDOW_POSES` scored poses. None without truth, or if none was scored since the last call."""
        is_current, self._count_taken = self._count > self._count_taken, self._count
        names = ("position_error_mm", "rotation_error_deg", "position_rmse_mm", "position_max_mm", "time_offset_ms")
        if not (is_current and has_truth):
            self.has_time_offset = self.is_far_off = False
            return {"scored_poses": self._count, **dict.fromkeys(names)}
        window = np.array(self._window)
        position_mm, rotation_deg = window[:, 7] * 1e3, np.degrees(window[:, 8])
        offset_s, share = _time_offset(window[:, 0], window[:, 1:4], window[:, 4:7])
        self.has_time_offset = abs(offset_s) > MIN_OFFSET_S and share > MIN_EXPLAINED_SHARE
        figures = np.median(position_mm), np.median(rotation_deg), np.sqrt(np.mean(position_mm**2)), position_mm.max()
        self.is_far_off = bool(figures[0] > FAR_OFF_MM or figures[1] > FAR_OFF_DEG)
        offset_ms = offset_s * 1e3 if share else None
        return {"scored_poses": self._count, **dict(zip(names, (*map(float, figures), offset_ms), strict=True))}


def _time_offset(times_s: np.ndarray, positions_m: np.ndarray, misses_m: np.ndarray) -> tuple[float, float]:
    """As `fit_delay`; zeros if there is no telling."""
    # A velocity from both neighbours is free of the sample's own noise, which is also in the miss.
    spans_s = times_s[2:] - times_s[:-2]
    usable = (spans_s > 0) & (spans_s < 2 * MAX_STEP_S)
    if usable.sum() < MIN_OFFSET_POSES:
        return 0.0, 0.0
    return fit_delay((positions_m[2:] - positions_m[:-2])[usable] / spans_s[usable, None], misses_m[1:-1][usable])
