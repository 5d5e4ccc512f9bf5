"""Ties a piece of map to a live prior's frame and scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.live_prior import PRIOR, Pairs
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.mapping.anchoring import Similarity, as_independent, fit_to_priors, frame_sigmas
from capsule_pose_ros.mapping.growth import with_scale


@dataclass(frozen=True)
class AnchorSettings:
    # It takes so many pairs to judge their noise. Beyond the most, every other one of the older half goes.
    min_pairs: int = 24
    max_pairs: int = 1200
    # The fit is repeated when the pairs have grown by this share.
    growth: float = 0.04
    # The frame is taken over once its doubt uses no more than this share of the tolerances.
    tolerance_share: float = 0.6
    # The positions must spread over so many times their noise, or noise would pass for travel.
    min_spread: float = 3.0
    # A later fit is announced if it moves the pose by this share of the tolerances.
    noticeable_share: float = 0.1
    # Of the mean miss of so many newest pairs, this share counts as a deviation of the pose.
    recent_pairs: int = 12
    discord_share: float = 0.5


ANCHOR = AnchorSettings()


class Tie(NamedTuple):
    """Takes the map to the prior's frame. The 6x6 `covariance` is its doubt at the newest pose."""

    frame_id: str
    similarity: Similarity
    covariance: np.ndarray


class Anchor:
    """Collects the pairs of one piece of map and one prior's frame. `tie` is None until they settle that frame.

    The tie fits the whole path, so it hides a drift at the path's end. The 6x6 `discord` is the doubt that this leaves.
    """

    def __init__(self, frame_id: str = "") -> None:
        self.frame_id = frame_id
        self.tie: Tie | None = None
        self.discord = np.zeros((6, 6))
        # Each pair's own pose, its prior's pose, and that prior's covariance.
        self._columns: tuple[np.ndarray, ...] = (np.zeros((0, 3, 4)), np.zeros((0, 3, 4)), np.zeros((0, 6, 6)))
        self._unfitted = 0

    @property
    def is_due(self) -> bool:
        count = len(self._columns[0])
        return count >= ANCHOR.min_pairs and self._unfitted > max(ANCHOR.growth * count, PRIOR.judged_pairs / 2)

    def add(self, pairs: Pairs, kept: np.ndarray) -> None:
        new = (pairs.poses.matrices, pairs.priors.poses.matrices, pairs.priors.covariances)
        self._columns = tuple(np.concatenate([old, each[kept]]) for old, each in zip(self._columns, new, strict=True))
        self._unfitted += int(kept.sum())
        if (count := len(self._columns[0])) > ANCHOR.max_pairs:
            self._columns = tuple(np.delete(each, slice(0, count // 2, 2), axis=0) for each in self._columns)
        if self.tie and count:
            own, given, covariances = (each[-ANCHOR.recent_pairs :] for each in self._columns)
            miss_m = (self.tie.similarity.poses(Poses.from_matrices(own)).positions_m - given[:, :, 3]).mean(axis=0)
            noise = np.trace(covariances[:, :3, :3].sum(axis=0)) / len(own) ** 2
            beyond_noise = max(1 - noise / (miss_m @ miss_m + 1e-30), 0.0)
            self.discord[:3, :3] = beyond_noise * ANCHOR.discord_share**2 * np.outer(miss_m, miss_m)

    def take(self) -> Pairs:
        own, given, covariances = self._columns
        self._unfitted = 0
        return Pairs.of(Poses.from_matrices(own), Poses.from_matrices(given), covariances)


def is_noticeable(jump: Pose, tolerances: Tolerances) -> bool:
    sizes = np.linalg.norm([jump.position_m / tolerances.position_m, jump.rotvec_rad / tolerances.rotation_rad], axis=1)
    return bool(sizes.max() > ANCHOR.noticeable_share)


def fit_tie(frame_id: str, pairs: Pairs, is_metric: bool, tolerances: Tolerances) -> tuple[Tie | None, np.ndarray]:
    """The tie if it is sure enough, and how far the newest pairs miss the best one, by their stated covariance."""
    if not pairs.priors.constrained[:3].all():
        return None, np.zeros(0)
    similarity, (shown,) = fit_to_priors(pairs.poses, [pairs.priors])
    similarity = with_scale(similarity, 1.0, pairs.poses) if is_metric else similarity
    poses = similarity.poses(pairs.poses)
    covariance = np.diag(frame_sigmas(poses, [as_independent(shown, poses, len(poses))])[-1].repeat(3) ** 2)
    # The map has errors too, so a prior that is better than the tolerances ask for is not held to its word.
    chi2 = pairs.chi2(poses, np.diag(np.repeat([tolerances.position_m, tolerances.rotation_rad], 3) / 8) ** 2)
    is_spread = is_metric or np.linalg.norm(poses.positions_m.std(axis=0)) > ANCHOR.min_spread * shown.sigmas[0]
    is_sure = is_spread and tolerances.share_used(covariance) < ANCHOR.tolerance_share
    is_sure = is_sure and np.median(chi2) < PRIOR.contradicting_chi2
    return Tie(frame_id, similarity, covariance) if is_sure else None, chi2[-PRIOR.judged_pairs :]
