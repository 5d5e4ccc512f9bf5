"""What is assumed of a growing map where the images say too little, as while the camera turns and hardly travels.

Without it, noise passes for parallax there, and the scale drifts severalfold within a second.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations
from capsule_pose_ros.mapping.growth_settings import GROWTH


@dataclass(frozen=True, eq=False)
class Assumptions:
    """New landmarks lie about where they were guessed, and the camera's velocity changes slowly.

    In those `rows` of the observations, the landmark's inverse distance is `nearness`, give or take `sigmas`.
    `changes` takes the keyframes' positions to whitened changes of velocity; see `velocity_changes`.
    """

    rows: np.ndarray
    nearness: np.ndarray
    sigmas: np.ndarray
    changes: sparse.csr_matrix

    def slackened(self, slack_px: float) -> "Assumptions":
        factor = slack_factor(slack_px)
        return Assumptions(self.rows, self.nearness, self.sigmas * factor, self.changes / factor)

    def cost(self, seen: Observations, poses: Poses, points_m: np.ndarray) -> float:
        misses, chi2 = self._depth_misses(seen, poses, points_m)[0], self._change_chi2(poses)
        return float(misses @ misses + GROWTH.jolt_chi2 * np.log1p(chi2 / GROWTH.jolt_chi2).sum())

    def add_depths(
        self,
        seen: Observations,
        poses: Poses,
        points_m: np.ndarray,
        by_pose: np.ndarray,
        by_point: np.ndarray,
        couplings: np.ndarray,
    ) -> None:
        """Adds to the last three, which are the blocks of bundle adjustment's normal equations."""
        misses, of_point = self._depth_misses(seen, poses, points_m)
        keyframes = seen.keyframes[self.rows]
        of_shift = np.einsum("nji,nj->ni", poses.rotations[keyframes], of_point)
        of_pose = np.column_stack([of_shift, 0 * of_shift, misses])
        np.add.at(by_pose, keyframes, of_pose[:, :6, None] * of_pose[:, None])
        by_point[seen.landmarks[self.rows]] += of_point[:, :, None] * np.column_stack([of_point, misses])[:, None]
        couplings[self.rows] += of_pose[:, :6, None] * of_point[:, None]

    def motion_normals(self, poses: Poses, fixed: int) -> tuple[sparse.bsr_matrix, np.ndarray]:
        """The motion's share of the normal equations of the poses after the first `fixed`, and of their right side."""
        trust = 1 / (1 + self._change_chi2(poses) / GROWTH.jolt_chi2)
        free = self.changes[:, fixed:]
        weighted, turns = free.T.multiply(trust).tocsr(), poses.rotations[fixed:]
        links = weighted @ free
        rows = np.arange(len(turns)).repeat(np.diff(links.indptr))
        blocks, pulls = np.zeros((links.nnz, 6, 6)), np.zeros((len(turns), 6))
        blocks[:, :3, :3] = links.data[:, None, None] * turns[rows].transpose(0, 2, 1) @ turns[links.indices]
        pulls[:, :3] = np.einsum("nji,nj->ni", turns, weighted @ (self.changes @ poses.positions_m))
        return sparse.bsr_matrix((blocks, links.indices, links.indptr), (pulls.size,) * 2), pulls.ravel()

    def _change_chi2(self, poses: Poses) -> np.ndarray:
        return np.square(self.changes @ poses.positions_m).sum(axis=1)

    def _depth_misses(self, seen: Observations, poses: Poses, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitened residuals (n,), and their Jacobian (n, 3) by the point."""
        arms_m = points_m[seen.landmarks[self.rows]] - poses.positions_m[seen.keyframes[self.rows]]
        nearness = 1 / np.linalg.norm(arms_m, axis=1)
        return (self.nearness - nearness) / self.sigmas, -arms_m * (nearness**3 / self.sigmas)[:, None]


def slack_factor(slack_px: float) -> float:
    """How much less sure that slack makes a usual observation. Assumptions follow, so they never outweigh images."""
    return float(np.hypot(1.0, slack_px / GROWTH.usual_error_px))


def velocity_changes(keyframes: Keyframes, first: int, depth_m: float) -> sparse.csr_matrix:
    """A row for each three keyframes of one stretch that end at `first` or later. Its deviation follows the speed."""
    stretches, rates = keyframes.stretches, 1 / np.abs(np.diff(keyframes.stamps_ns)).clip(min=1)
    speeds = np.linalg.norm(np.diff(keyframes.poses.positions_m, axis=0), axis=1) * rates * (np.diff(stretches) == 0)
    starts = np.flatnonzero(stretches[2:] == stretches[:-2])
    starts = starts[starts + 2 >= first]
    surges = 1e-18 * GROWTH.surge_per_s2 * depth_m * (1 / rates[starts] + 1 / rates[starts + 1]) / 2
    sigmas = np.hypot(GROWTH.speed_change * uniform_filter1d(speeds, 4, mode="nearest")[starts + 1], surges + 1e-15)
    values = np.column_stack([rates[starts], -rates[starts] - rates[starts + 1], rates[starts + 1]]) / sigmas[:, None]
    columns, ends = (starts[:, None] + np.arange(3)).ravel(), 3 * np.arange(len(starts) + 1)
    return sparse.csr_matrix((values.ravel(), columns, ends), (len(starts), len(keyframes)))
