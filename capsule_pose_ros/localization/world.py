"""The frame in which poses are published, and the map in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Fix, MapEvent, Reason, Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.localization.live_prior import LivePrior
from capsule_pose_ros.localization.tracker import Images, Tracker

if TYPE_CHECKING:
    from capsule_pose_ros.vision.patches import Patches


class MapSnapshot(NamedTuple):
    """The confirmed landmarks in that world frame, and the usual distance to the wall. It never changes."""

    revision: int
    world_frame_id: str
    patches: Patches
    depth_m: float


class Published(NamedTuple):
    """A fix and its twist, in the world's frame and scale."""

    fix: Fix
    twist: np.ndarray | None
    twist_covariance: np.ndarray | None


class World:
    """That of a model, which never changes. `Explorer` is one that grows."""

    def __init__(self, tracker: Tracker, tolerances: Tolerances) -> None:
        self.tracker, self.prior = tracker, LivePrior()
        self.frame_id, self.world_T_odom, self.revision = tracker.model.card.world_frame_id, Pose.identity(), 0
        self._tolerances = tolerances
        self._last: Pose | None = None

    def reset(self) -> None:
        """Forgets all earlier frames and priors."""
        self.prior, self._last = LivePrior(), None
        self.forget_track()

    def forget_track(self) -> None:
        self.tracker.reset()
        self.prior.forget_fixes()

    def tolerate(self, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        for solver in self.tracker.solvers:
            solver.tolerate(tolerances)

    def admits(self, covariance: np.ndarray) -> bool:
        """Whether a published pose with that covariance is within the tolerances."""
        return self._tolerances.admit(covariance)

    def catch_up(self) -> None:
        """Takes over whatever a mapper has finished."""

    def search(self, stamp_ns: int, images: Images, reason: Reason) -> Fix | Reason:
        """For a frame that the tracker has refused for that reason: looks where the prior says."""
        is_lost = reason in (Reason.UNFAMILIAR, Reason.AMBIGUOUS)
        guess = is_lost and self.prior.frame_id == self.frame_id and self.prior.guess(stamp_ns, self._last)
        fix = self.tracker.solve(images, self._to_map(guess), 0.0) if guess else reason
        return fix if isinstance(fix, Fix) else reason

    def adopt(self, stamp_ns: int, images: Images, fix: Fix) -> Published:
        """Takes in a fix that the track has accepted."""
        self._last = fix.world_T_camera
        if not fix.held and self.prior.frame_id == self.frame_id and (pairs := self.prior.pair(stamp_ns, fix)):
            self.prior.judge(stamp_ns, pairs.chi2(pairs.poses, fix.covariance))
        return Published(fix, *self.tracker.motion.twist())

    def seek_model(self, stamp_ns: int, images: Images, period_s: float) -> None:
        """Is shown each usable frame once nobody waits for its pose, in case that was in another piece of map."""

    def take_event(self) -> MapEvent | None:
        return None

    def snapshot(self) -> MapSnapshot | None:
        if not isinstance(model := self.tracker.model, MapModel):
            return None
        from capsule_pose_ros.map.landmarks import Map

        return MapSnapshot(self.revision, self.frame_id, Map.from_arrays(model.arrays).patches, model.settings.depth_m)

    def to_model(self) -> MapModel:
        if not isinstance(model := self.tracker.model, MapModel):
            raise InputError("A posenet model has no map to save. Use a `map` model, or none.")
        return model

    def close(self) -> None:
        """Stops a mapper."""

    def _to_map(self, world_T_camera: Pose) -> Pose:
        return world_T_camera
