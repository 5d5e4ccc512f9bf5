"""Tells frames of the trained scene from all others. A regressor alone gives a plausible pose for any image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose

# Two frames show the same view if their `direction`s have this cosine. At 8 frames/s, 19 neighbours in 20 reach it,
# and a frame and its mirror image hardly ever do.
SAME_VIEW = 0.8


class Readout(NamedTuple):
    """The network's outputs for one frame. The first three have a row a head, the main head last.

    `early` and `late` are the mean feature maps under the first and the last head.
    """

    positions_m: np.ndarray
    rotations: np.ndarray
    logits: np.ndarray
    early: np.ndarray
    late: np.ndarray

    @property
    def world_T_camera(self) -> Pose:
        return Pose(self.rotations[-1].astype(float), self.positions_m[-1].astype(float))


class Gate(NamedTuple):
    """Each pair of a mean and a basis whitens the training frames' features. `bank` holds their `direction`s.

    A frame's score must exceed `threshold`, less `slack` if it shows the same view as the last frame that passed.
    So other scenes never get a start, and a hard view of this one does not end a track.
    """

    early_mean: np.ndarray
    early_basis: np.ndarray
    late_mean: np.ndarray
    late_basis: np.ndarray
    bank: np.ndarray
    weights: np.ndarray
    threshold: np.ndarray
    slack: np.ndarray

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> Gate:
        """A model stores the matrices in half precision, in which NumPy computes slowly."""
        return Gate(*(arrays[name].astype(np.float32) for name in Gate._fields))

    def direction(self, readout: Readout) -> np.ndarray:
        whitened = (readout.late - self.late_mean) @ self.late_basis
        return whitened / (np.linalg.norm(whitened) + 1e-12)

    def cues(self, readout: Readout) -> np.ndarray:
        """Four signs of a familiar frame. None is safe alone, but they fail on different frames."""
        spread_m = np.linalg.norm(readout.positions_m[:-1] - readout.positions_m[-1], axis=1)
        turn = np.linalg.norm(readout.rotations[:-1] - readout.rotations[-1], axis=(1, 2))
        genuine = readout.logits[1:].mean()
        heads_agree = -np.log(spread_m.mean() * turn.mean() + 1e-12)
        seen_before = (self.bank @ self.direction(readout)).max()
        usual_texture = -np.linalg.norm((readout.early - self.early_mean) @ self.early_basis)
        return np.array([genuine, heads_agree, seen_before, usual_texture])

    def admits(self, readout: Readout, last: Readout | None = None) -> bool:
        """`last` is that of the last frame that it admitted."""
        margin = self.cues(readout) @ self.weights - self.threshold
        if margin > 0 or last is None:
            return bool(margin > 0)
        return bool(margin > -self.slack and self.direction(readout) @ self.direction(last) > SAME_VIEW)
