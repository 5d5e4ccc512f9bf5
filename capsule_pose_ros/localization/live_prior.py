"""Another localizer's poses, as they arrive: they say where to search after a loss, and are held against the images."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Fix
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors


@dataclass(frozen=True)
class PriorSettings:
    # An axis with a larger deviation is unknown, in metres and radians.
    unknown_sigma: float = 0.9
    # A prior is compared with the fixes before and after it, and guides a search, only if they are this close in time.
    reach_s: float = 0.4
    # So many priors wait for their frames, and so many fixes for their priors.
    memory: int = 256
    # They are paired in batches, this far apart.
    batch_s: float = 0.2
    # A prior contradicts the images if the median of so many pairs is this far off, as a squared Mahalanobis distance
    # of the shift or of the turn. Honest ones have 2.4.
    judged_pairs: int = 9
    contradicting_chi2: float = 16.0
    # A verdict lapses this long after the last pair.
    verdict_s: float = 2.0
    # Where the roll is unknown, every other search tries the last one, and the others go round in these steps.
    roll_step_rad: float = np.radians(137.5)


PRIOR = PriorSettings()


class Prior(NamedTuple):
    """The axes of `covariance` are those of `PosePriors`: a shift along the world's, and a turn about the camera's."""

    stamp_ns: int
    world_T_camera: Pose
    covariance: np.ndarray


class Pairs(NamedTuple):
    """Row by row, the images' pose at the time of a prior, and that prior."""

    poses: Poses
    priors: PosePriors

    @staticmethod
    def of(poses: Poses, given: Poses, covariances: np.ndarray) -> "Pairs":
        known = np.median(np.einsum("nii->ni", covariances), axis=0) < PRIOR.unknown_sigma**2
        return Pairs(poses, PosePriors(np.arange(len(poses)), given, covariances, known))

    def chi2(self, world_T_cameras: Poses, covariance: np.ndarray) -> np.ndarray:
        """(n,): the worse of the shift and the turn. `covariance` is that of those poses, along any axes."""
        misses = self.priors.misses(world_T_cameras).reshape(-1, 2, 3, 1)
        own = np.einsum("nhihj->nhij", self.priors.covariances.reshape(-1, 2, 3, 2, 3))
        both = own + covariance.diagonal().reshape(2, 3, 1).max(axis=1, keepdims=True) * np.eye(3)
        return (misses * np.linalg.solve(both, misses)).sum(axis=(2, 3)).max(axis=1)


class LivePrior:
    """`frame_id` is that of the newest prior."""

    def __init__(self) -> None:
        self.frame_id = ""
        self._waiting: deque[Prior] = deque(maxlen=PRIOR.memory)
        self._fixes: deque[tuple[int, Pose]] = deque(maxlen=PRIOR.memory)
        self._chi2: deque[float] = deque(maxlen=PRIOR.judged_pairs)
        self._newest: Prior | None = None
        self._paired_ns = self._judged_ns = self._searches = 0
        self._contradicts = False

    def add(self, stamp_ns: int, world_T_camera: Pose, covariance: np.ndarray, frame_id: str) -> None:
        covariance = np.array(covariance, float)
        if covariance.size != 36 or not np.isfinite([*covariance.flat, *world_T_camera.matrix.flat]).all():
            raise InputError("The prior needs a finite pose and 6x6 covariance. Give an unknown axis a huge variance.")
        axes = np.eye(6)
        axes[3:, 3:] = world_T_camera.rotation.T
        sizes, directions = np.linalg.eigh(covariance.reshape(6, 6))
        if (covariance.flat[::7] <= 0).any() or sizes[0] < -1e-9 * sizes[-1]:
            raise InputError("The prior's covariance is not positive definite. Fill in the variance of each axis.")
        # A huge variance would swamp the others in rounding.
        directions, sizes = axes @ directions, sizes.clip(1e-12, 1e3)
        if frame_id != self.frame_id:
            self._waiting.clear()
        self.frame_id, self._newest = frame_id, Prior(stamp_ns, world_T_camera, directions * sizes @ directions.T)
        self._waiting.append(self._newest)

    def forget_fixes(self) -> None:
        """Those that follow are of another track, or in another frame."""
        self._fixes.clear()
        self._paired_ns = 0

    def guess(self, stamp_ns: int, last: Pose | None) -> Pose | None:
        """Where to search. What the prior does not know is taken from the `last` world_T_camera."""
        if not (prior := self._newest) or abs(stamp_ns - prior.stamp_ns) * 1e-9 > PRIOR.reach_s:
            return None
        given, known = prior.world_T_camera, prior.covariance.diagonal() < PRIOR.unknown_sigma**2
        last, self._searches = last or given, self._searches + 1
        position_m = np.where(known[:3], given.position_m, last.position_m)
        if known[3:].all() or not known[3:5].all():
            return Pose((given if known[3:].all() else last).rotation, position_m)
        swing = Rotation.align_vectors(given.rotation[None, :, 2], last.rotation[None, :, 2])[0].as_matrix()
        roll_rad = 0.0 if self._searches % 2 else self._searches // 2 * PRIOR.roll_step_rad
        return Pose(swing @ last.rotation, position_m) @ Pose.from_rotvec(np.zeros(3), (0.0, 0.0, roll_rad))

    def pair(self, stamp_ns: int, fix: Fix) -> Pairs | None:
        """Takes in a fix. Now and then it gives the priors that the fixes have passed, each once."""
        if self._newest and not (self._fixes and stamp_ns <= self._fixes[-1][0]):
            self._fixes.append((stamp_ns, fix.world_T_camera))
        due = [prior for prior in self._waiting if prior.stamp_ns <= stamp_ns]
        if not due or (stamp_ns - self._paired_ns) * 1e-9 < PRIOR.batch_s:
            return None
        self._waiting = deque((prior for prior in self._waiting if prior.stamp_ns > stamp_ns), PRIOR.memory)
        self._paired_ns, reach_ns = stamp_ns, round(PRIOR.reach_s * 1e9)
        stamps_ns, given, covariances = zip(*due, strict=True)
        near = [each for each in self._fixes if each[0] >= min(stamps_ns) - reach_ns]
        own, covered = Trajectory.from_poses(*zip(*near, strict=True)).interpolate(np.array(stamps_ns), reach_ns)
        if not covered.any():
            return None
        return Pairs.of(Poses.from_trajectory(own), Poses.of(given).select(covered), np.array(covariances)[covered])

    def judge(self, stamp_ns: int, chi2: np.ndarray) -> None:
        """Takes in how far pairs were off."""
        self._chi2.extend(chi2.tolist())
        self._judged_ns, self._contradicts = stamp_ns, bool(np.median(self._chi2) > PRIOR.contradicting_chi2)

    def contradicts(self, stamp_ns: int) -> bool:
        return self._contradicts and abs(stamp_ns - self._judged_ns) * 1e-9 < PRIOR.verdict_s
