"""What something other than the images says of the keyframes' poses: a motion capture, a magnet, or motion itself."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from capsule_pose_ros.map.poses import Poses


@dataclass(frozen=True, eq=False)
class PosePriors:
    """The priors from one source. Row by row, the keyframe in `keyframes` (m,) is said to be at that of `poses`.

    The poses are in the world, or, for a prior on motion, in the frame of the keyframe in `origins` (m,).
    The axes of `covariances` (m, 6, 6) are a shift along that frame's x, y and z, then a turn about the camera's own,
    so the last is roll. An axis that is False in `constrained` (6,) is free, whatever the poses and covariances hold.
    """

    keyframes: np.ndarray
    poses: Poses
    covariances: np.ndarray
    constrained: np.ndarray
    origins: np.ndarray | None = None

    @staticmethod
    def isotropic(
        keyframes: np.ndarray,
        poses: Poses,
        sigmas: ArrayLike,
        constrained: ArrayLike = (True,) * 6,
        origins: np.ndarray | None = None,
    ) -> PosePriors:
        """`sigmas` are the deviations on one axis, in metres and radians."""
        covariances = np.tile(np.diag(np.repeat(sigmas, 3) ** 2), (len(poses), 1, 1))
        return PosePriors(keyframes, poses, covariances, np.array(constrained, bool), origins)

    def __len__(self) -> int:
        return len(self.keyframes)

    @property
    def sigmas(self) -> np.ndarray:
        """The usual deviation on one axis, in metres and radians."""
        variances = (np.median(np.einsum("nii->ni", self.covariances), axis=0) * self.constrained).reshape(2, 3)
        return np.sqrt(variances.sum(axis=1) / self._axes.clip(min=1))

    @property
    def informations(self) -> np.ndarray:
        """(m, 6, 6): the inverse covariances, with zeros on the free axes."""
        known = np.ix_(np.arange(len(self)), self.constrained, self.constrained)
        informations = np.zeros((len(self), 6, 6))
        informations[known] = np.linalg.inv(self.covariances[known])
        return informations

    def predicted(self, world_T_keyframes: Poses) -> Poses:
        """What `poses` would be if the keyframes were exactly there."""
        own = world_T_keyframes.select(self.keyframes)
        return own if self.origins is None else world_T_keyframes.select(self.origins).inverse() @ own

    def misses(self, world_T_keyframes: Poses) -> np.ndarray:
        """(m, 6): from each predicted pose to its prior, and zero on the free axes.

        The turn is split into a tilt of the optical axis and a roll about it, so that no roll disturbs the tilt.
        """
        predicted = self.predicted(world_T_keyframes)
        turn = predicted.inverse() @ self.poses
        axes, (_, _, z, w) = turn.rotations[:, :, 2], turn.quats_xyzw.T
        sines = np.hypot(axes[:, 0], axes[:, 1]) + 1e-300
        tilts = np.column_stack([-axes[:, 1], axes[:, 0]]) * (np.arctan2(sines, axes[:, 2]) / sines)[:, None]
        rolls = np.angle((w + 1j * z) ** 2)
        return np.column_stack([self.poses.positions_m - predicted.positions_m, tilts, rolls]) * self.constrained

    def chi2(self, misses: np.ndarray) -> np.ndarray:
        """(m, 2): the squared Mahalanobis lengths of the shift and of the turn in `misses`."""
        halves = misses.reshape(-1, 2, 3)
        return np.einsum("nhi,nhihj,nhj->nh", halves, self.informations.reshape(-1, 2, 3, 2, 3), halves)

    def underrating(self, world_T_keyframes: Poses, pinned: np.ndarray) -> np.ndarray:
        """(2,): how many times their stated deviation the shifts and turns miss the keyframes in the mask `pinned`."""
        judged = pinned[self.keyframes] & (True if self.origins is None else pinned[self.origins])
        chi2 = np.median(self.chi2(self.misses(world_T_keyframes))[judged if judged.any() else ...], axis=0)
        return np.where(self._axes, np.sqrt(chi2 / chdtri(self._axes.clip(min=1), 0.5)).clip(min=1e-3), 1.0)

    def scaled(self, factors: np.ndarray) -> PosePriors:
        """With the deviations of the shifts and of the turns multiplied by `factors` (2,)."""
        return replace(self, covariances=self.covariances * np.outer(factors.repeat(3), factors.repeat(3)))

    @property
    def _axes(self) -> np.ndarray:
        """How many axes of the shift and of the turn are constrained."""
        return self.constrained.reshape(2, 3).sum(axis=1)
