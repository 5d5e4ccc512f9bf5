"""Keeps one lucky frame from ending a faint track's doubt. The track may have slid while it was unsure."""

from capsule_pose_ros.core.estimate import Fix

# A faint track that was in doubt has to be sure for as long again, or for this time.
LONGEST_S = 0.35


class Probation:
    def __init__(self) -> None:
        self._left_s = 0.0

    def passes(self, fix: Fix, is_sure: bool, period_s: float) -> bool:
        """Takes in a fix, which `is_sure` if it meets the tolerances."""
        left_s = self._left_s + (-period_s if is_sure else period_s)
        self._left_s = min(max(left_s, 0.0), LONGEST_S) if fix.is_faint else 0.0
        return is_sure and self._left_s <= period_s / 2
