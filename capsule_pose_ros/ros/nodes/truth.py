"""Recent motion-capture samples, and the true pose at any stamp among them."""

from collections import deque
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from capsule_pose_ros.core.gaps import GAPS, held_poses, longest_steps_ns
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.ros.cdr import Row

MEMORY_NS = 5_000_000_000
# However slow the stream, the motion between samples further apart than this is unknown.
MAX_GAP_NS = 250_000_000
# A smaller step back is a packet out of order; a larger one is a bad stamp, or a bag that starts again.
REWIND_NS = 100_000_000
# A stamp that no other follows within this time is a bad one.
LONE_NS = 60_000_000_000
# A source without noise that starts to repeat a pose gets this long to show, by a jump, that the body was hidden.
REST_NS = 3_000_000_000

Item = TypeVar("Item")


class StampScreen(Generic[Item]):
    """Lets one bad stamp cost one item: a stamp that is far from the last is believed once the next one agrees."""

    def __init__(self) -> None:
        self._last_ns: int | None = None
        self._step_ns = 0
        self._doubted: tuple[int, Item] | None = None

    def offer(self, stamp_ns: int, item: Item) -> list[tuple[int, Item]]:
        """What may be used now. The stamps rise, unless the stream has started again."""
        doubted, self._doubted = self._doubted, None
        step_ns = None if self._last_ns is None else stamp_ns - self._last_ns
        if step_ns is not None and -REWIND_NS <= step_ns <= 0:
            self._doubted = doubted
            return []
        if step_ns is not None and 0 < step_ns <= max(REWIND_NS, GAPS.gap_steps * self._step_ns):
            passed = [(stamp_ns, item)]
        elif doubted and 0 < stamp_ns - doubted[0] < LONE_NS and not doubted[0] <= (self._last_ns or -1) < stamp_ns:
            passed, step_ns = [doubted, (stamp_ns, item)], stamp_ns - doubted[0]
        else:
            self._doubted = stamp_ns, item
            return []
        self._last_ns, self._step_ns = stamp_ns, step_ns
        return passed


class BodyTrack:
    """One rigid body. An `exact` source never holds a hidden body's pose."""

    def __init__(self, exact: bool = False) -> None:
        self._exact = exact
        self._screen = StampScreen[Row]()
        self._arrivals: deque[tuple[int, Row]] = deque(maxlen=10_000)
        self._stamps_ns, self._rows = np.zeros(0, np.int64), np.zeros((0, 7))
        self._seen = Trajectory.from_poses([], [])
        # Up to this stamp, the samples are known not to be held.
        self.newest_ns, self.is_held = -1, False

    def add(self, stamp_ns: int, row: Row) -> None:
        self._arrivals.extend(self._screen.offer(stamp_ns, row))

    def collect(self) -> list[int]:
        """Takes in what has arrived, and returns the new stamps up to `newest_ns`. Time going back drops the past."""
        if not self._arrivals:
            return []
        stamps, new_rows = zip(*self._arrivals, strict=True)
        self._arrivals.clear()
        stamps_ns, rows = np.append(self._stamps_ns, stamps), np.vstack([self._rows, new_rows])
        if len(rewinds := np.flatnonzero(np.diff(stamps_ns) <= 0)):
            stamps_ns, rows, self.newest_ns = stamps_ns[rewinds[-1] + 1 :], rows[rewinds[-1] + 1 :], -1
        is_seen = np.ones(len(rows), bool) if self._exact else ~held_poses(stamps_ns, rows)
        settled = len(rows) if self._exact else _count_settled(stamps_ns, rows)
        fresh_ns = stamps_ns[:settled][(is_seen & (stamps_ns > self.newest_ns))[:settled]].tolist()
        # Repeats are kept for a while, since the next steps may show that what ended them was no jump.
        keep = stamps_ns >= np.where(is_seen, self.newest_ns - MEMORY_NS, stamps_ns[-1] - REST_NS)
        self._stamps_ns, self._rows = stamps_ns[keep], rows[keep]
        self._seen = Trajectory(stamps_ns, rows[:, :3], rows[:, 3:]).select(keep & is_seen)
        self.newest_ns = max(fresh_ns, default=self.newest_ns)
        self.is_held = self.newest_ns < stamps[-1]
        return fresh_ns

    def at(self, stamps_ns: np.ndarray) -> Trajectory:
        """The poses at those of the sorted `stamps_ns` that no gap hides."""
        return self._seen.interpolate(stamps_ns, np.minimum(longest_steps_ns(self._seen.stamps_ns), MAX_GAP_NS))[0]


def _count_settled(stamps_ns: np.ndarray, rows: np.ndarray) -> int:
    """How many samples come before the first repeat that may yet turn out to be held."""
    starts = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
    lengths = np.diff(starts, append=len(rows))
    undecided = (lengths > 1) & (stamps_ns[starts] > stamps_ns[-1] - REST_NS)
    return int(min(starts[-GAPS.jump_steps :][undecided[-GAPS.jump_steps :]] + 1, default=len(rows)))


class Truth:
    """`world_T_link`, from the capsule's rigid body, the phantom's if it has one, and the rig's calibration."""

    def __init__(self, rig: Rig, camera_T_link: Pose, has_phantom: bool, exact: bool = False) -> None:
        # With the link in the camera's place, the rig gives the link's poses in one step.
        self._rig = replace(rig, marker_T_camera=rig.marker_T_camera @ camera_T_link)
        self.bodies = [BodyTrack(exact) for _ in range(1 + has_phantom)]

    @property
    def newest_ns(self) -> int:
        """Up to this stamp, waiting brings nothing more. -1 until every body has been seen."""
        return min(body.newest_ns for body in self.bodies)

    def collect(self) -> list[int]:
        """Takes in what has arrived, and returns the capsule's new stamps."""
        capsule_ns, *_ = [body.collect() for body in self.bodies]
        return capsule_ns

    def at(self, stamps_ns: np.ndarray) -> Trajectory:
        """The poses at those of the sorted `stamps_ns` at which every body was tracked."""
        marker, phantom = self.bodies[0].at(stamps_ns), None
        if len(self.bodies) > 1:
            phantom = self.bodies[1].at(marker.stamps_ns)
            marker = marker.select(np.isin(marker.stamps_ns, phantom.stamps_ns))
        return self._rig.camera_trajectory(marker, phantom)
