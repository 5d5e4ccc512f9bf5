"""How far a growing map may have drifted from its anchor, which is its first frame or a model's landmarks.

Drift is a small similarity of the wall around the camera: a shift, a turn and a change of scale, about the world's
origin. A new landmark inherits the drift of those that placed its keyframe, and a little more. So drift grows with each
field of view that is crossed, and falls again where older wall comes into view. Where the wall moves, the landmarks
follow it, so all of them drift as time passes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.mapping.growth_settings import DRIFT


class Drift(NamedTuple):
    """A table of 7x7 `covariances` that begins with zero, and each landmark's row in it. `sizes` rank the rows."""

    covariances: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray

    @staticmethod
    def none(landmarks: int) -> Drift:
        return Drift(np.zeros((1, 7, 7)), np.zeros(1), np.zeros(landmarks, np.int64))

    def at(self, landmarks: np.ndarray) -> np.ndarray:
        """That of a frame which shows those landmarks. The least drifted ones place it."""
        rows = self.rows[landmarks]
        return self.covariances[rows[np.argsort(self.sizes[rows])[: DRIFT.placing]] if len(rows) else [0]].mean(axis=0)

    def extended(self, covariance: np.ndarray, count: int) -> Drift:
        """With so many new landmarks."""
        return self.joined(Drift(covariance[None], _sizes(covariance[None]), np.zeros(count, np.int64)))

    def lowered(self, covariance: np.ndarray, landmarks: np.ndarray) -> Drift:
        """Those landmarks have drifted by no more than this."""
        drift = self.extended(covariance, 0)
        drift.rows[landmarks[self.sizes[self.rows[landmarks]] > drift.sizes[-1]]] = len(self.sizes)
        return drift

    def raised(self, covariance: np.ndarray, landmarks: np.ndarray) -> Drift:
        """Those landmarks have drifted by this much more."""
        used, rows = np.unique(self.rows[landmarks], return_inverse=True)
        covariances = self.covariances[used] + covariance
        drift = self.joined(Drift(covariances, _sizes(covariances), rows[:0]))
        drift.rows[landmarks] = len(self.sizes) + rows
        return drift

    def joined(self, other: Drift) -> Drift:
        return Drift(*map(np.concatenate, zip(self, other._replace(rows=other.rows + len(self.sizes)), strict=True)))

    def select(self, kept: np.ndarray) -> Drift:
        used, rows = np.unique(np.append(0, self.rows[kept]), return_inverse=True)
        return Drift(self.covariances[used], self.sizes[used], rows[1:])


def drift_step(position_m: np.ndarray, covariance: np.ndarray, scale_sigma: float) -> np.ndarray:
    """What a keyframe there adds, whose pose has that 6x6 covariance along the world's axes."""
    about_origin, own = np.eye(7), np.zeros((7, 7))
    about_origin[:3, 3:] = -_by_turn_and_scale(position_m)
    own[:6, :6], own[6, 6] = covariance, scale_sigma**2
    return about_origin @ own @ about_origin.T


def pose_covariance(drift: np.ndarray, position_m: np.ndarray) -> np.ndarray:
    """6x6, along the world's axes, of a camera there."""
    by_drift = np.eye(6, 7)
    by_drift[:3, 3:] = _by_turn_and_scale(position_m)
    return by_drift @ drift @ by_drift.T


def _by_turn_and_scale(position_m: np.ndarray) -> np.ndarray:
    x, y, z = position_m.tolist()
    return np.array([[0.0, z, -y, x], [-z, 0.0, x, y], [y, -x, 0.0, z]])


def _sizes(covariances: np.ndarray) -> np.ndarray:
    return np.einsum("nii->n", covariances[:, 3:, 3:])
