"""Solves the normal equations of bundle adjustment: eliminates the points, and finds the poses' steps."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import LinearOperator, cg

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.runtime.kernel import kernel


class SchurSolver:
    """Conjugate gradients on the keyframes after the first `fixed`, which never forms their reduced matrix.

    That alone hardly bends a long chain. So unless a full prior on each keyframe holds the map, groups of consecutive
    keyframes are also solved for directly, each as one similarity. With few keyframes, that is the whole solution.
    """

    def __init__(self, reconstruction: Reconstruction, fixed: int) -> None:
        seen, count = reconstruction.observations, len(reconstruction.keyframes)
        self.is_held = any(
            each.constrained.all() and each.origins is None and len(each) >= count for each in reconstruction.priors
        )
        self._fixed, self._first = fixed, int(np.searchsorted(seen.keyframes, fixed))
        self._keyframes, self._points = seen.keyframes[self._first :] - fixed, seen.landmarks[self._first :]
        size = math.ceil((count - fixed) / BUNDLE.max_groups)
        self._groups = np.arange(count - fixed) // size
        self._is_direct = size == 1
        self._order = np.argsort(self._points[: 0 if self.is_held else None], kind="stable")

    def prepared(
        self, poses: Poses, normal: sparse.bsr_matrix, spreads: np.ndarray, couplings: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """Takes the pulls on the free poses and on the points to their steps, (n, 6) and (m, 3).

        `spreads` are the points' inverted blocks.
        """
        count, links = len(self._groups), (couplings[self._first :], self._keyframes, self._points)

        def to_points(steps: np.ndarray) -> np.ndarray:
            return _to_points(*links, steps.reshape(-1, 6), len(spreads))

        def to_poses(forces: np.ndarray) -> np.ndarray:
            return _to_poses(*links, _times(spreads, forces), count).ravel()

        coarse = np.zeros_like if self.is_held else self._coarse(poses, normal, spreads, links)
        of_poses = coarse
        if self.is_held or not self._is_direct:
            on_diagonal = normal.indices == np.arange(count).repeat(np.diff(normal.indptr))
            jacobi = block_diagonal(np.linalg.inv(normal.data[on_diagonal]))
            reduced = LinearOperator(normal.shape, lambda x: normal @ x - to_poses(to_points(x)), dtype=float)
            guess = LinearOperator(normal.shape, lambda x: jacobi @ x + coarse(x), dtype=float)
            iterations = BUNDLE.solver_iterations if self.is_held else BUNDLE.grouped_iterations

            def of_poses(pulls: np.ndarray) -> np.ndarray:
                enough = BUNDLE.solver_tolerance * np.linalg.norm(pulls)
                return cg(reduced, pulls, M=guess, maxiter=iterations, atol=enough)[0]

        def solve(pose_pulls: np.ndarray, point_pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            steps = of_poses(pose_pulls - to_poses(point_pulls))
            return steps.reshape(-1, 6), _times(spreads, point_pulls - to_points(steps))

        return solve

    def _coarse(
        self,
        poses: Poses,
        normal: sparse.bsr_matrix,
        spreads: np.ndarray,
        links: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Takes pulls to the best steps among those that shift, turn and scale each group as a whole."""
        groups, poses = self._groups, poses.select(slice(self._fixed, None))
        arms_m, turns = (
            poses.positions_m - poses.positions_m[np.searchsorted(groups, groups)],
            poses.inverse().rotations,
        )
        bases = np.zeros((len(groups), 6, 7))
        bases[:, :3, :3] = bases[:, 3:, 3:6] = turns
        bases[:, :3, 3:] = turns @ np.dstack([-cross_matrices(arms_m), arms_m])
        basis = sparse.bsr_matrix((bases, groups, np.arange(len(groups) + 1)))
        matrix = (basis.T @ normal @ basis).toarray() - _eliminated(*links, self._order, groups, bases, spreads)
        # A group that rests has no scale.
        matrix[np.diag_indices(len(matrix))] += 1e-6
        factors, transposed = lu_factor(matrix, check_finite=False), basis.T
        return lambda pulls: basis @ lu_solve(factors, transposed @ pulls, check_finite=False)


def block_diagonal(blocks: np.ndarray) -> sparse.bsr_matrix:
    return sparse.bsr_matrix((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)))


def cross_matrices(vectors: np.ndarray) -> np.ndarray:
    """(n, 3, 3): each takes `b` to `vector x b`."""
    return np.cross(np.eye(3), vectors[:, None])


def _times(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nj->ni", blocks, vectors.reshape(len(blocks), -1))


@kernel
def _eliminated(
    couplings: np.ndarray,
    keyframes: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray,
    bases: np.ndarray,
    spreads: np.ndarray,
) -> np.ndarray:
    """What eliminating the points takes from the groups' normal matrix. `order` sorts the observations by point."""
    count = groups[-1] + 1
    half, met, sums = np.zeros((count, count, 7, 8)), np.empty(count, np.int64), np.zeros((count, 3, 8))
    weighted, used = np.empty((7, 3)), 0
    for n in range(len(order)):
        k = order[n]
        keyframe, point = keyframes[k], points[k]
        if used == 0 or met[used - 1] != groups[keyframe]:
            met[used], sums[used] = groups[keyframe], 0.0
            used += 1
        for i in range(6):
            for j in range(3):
                for c in range(7):
                    sums[used - 1, j, c] += bases[keyframe, i, c] * couplings[k, i, j]
        if n + 1 < len(order) and points[order[n + 1]] == point:
            continue
        for a in range(used):
            for r in range(7):
                for j in range(3):
                    weighted[r, j] = 0.0
                    for i in range(3):
                        weighted[r, j] += sums[a, i, r] * spreads[point, i, j]
            for b in range(a + 1):
                row, column = met[a], met[b]
                for r in range(7):
                    x, y, z = weighted[r, 0], weighted[r, 1], weighted[r, 2]
                    for c in range(8):
                        half[row, column, r, c] += x * sums[b, 0, c] + y * sums[b, 1, c] + z * sums[b, 2, c]
        used = 0
    out = np.empty((7 * count, 7 * count))
    for a in range(count):
        for b in range(a + 1):
            for r in range(7):
                for c in range(7):
                    out[7 * a + r, 7 * b + c] = out[7 * b + c, 7 * a + r] = half[a, b, r, c]
    return out


@kernel
def _to_points(
    couplings: np.ndarray, keyframes: np.ndarray, points: np.ndarray, steps: np.ndarray, count: int
) -> np.ndarray:
    out = np.zeros((count, 3))
    for k in range(len(keyframes)):
        keyframe, x, y, z = keyframes[k], 0.0, 0.0, 0.0
        for i in range(6):
            step = steps[keyframe, i]
            x, y, z = x + couplings[k, i, 0] * step, y + couplings[k, i, 1] * step, z + couplings[k, i, 2] * step
        out[points[k], 0] += x
        out[points[k], 1] += y
        out[points[k], 2] += z
    return out


@kernel
def _to_poses(
    couplings: np.ndarray, keyframes: np.ndarray, points: np.ndarray, steps: np.ndarray, count: int
) -> np.ndarray:
    out = np.zeros((count, 6))
    for k in range(len(keyframes)):
        keyframe, x, y, z = keyframes[k], steps[points[k], 0], steps[points[k], 1], steps[points[k], 2]
        for i in range(6):
            out[keyframe, i] += couplings[k, i, 0] * x + couplings[k, i, 1] * y + couplings[k, i, 2] * z
    return out
