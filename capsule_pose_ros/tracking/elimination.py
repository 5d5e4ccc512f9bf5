"""Solves the normal equations of a fit whose last unknowns have a variance that is itself unknown.

The matrices are small, so plain loops beat LAPACK's overhead. Only their upper triangles are read.
"""

import numpy as np

from capsule_pose_ros.runtime.kernel import kernel


@kernel
def solve_sized(
    normal: np.ndarray, sized: int, variances: np.ndarray, wanted: int, expected: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, float]:
    """`normal` has the right-hand side as its last row and column, and is used up.

    The last `sized` unknowns get the likeliest of the rising `variances` as their prior. Gives the solution, that
    variance, the covariance of the first `wanted` unknowns, and the log of the determinant that this prior leaves.

    `expected` (4, 3), unless it is empty, is the covariance and then the mean of a prior on the first three unknowns.
    It draws the solution, but is no evidence: the covariance does not shrink, and grows by how far it has drawn. What
    that move costs is taken off the determinant.
    """
    count = len(normal) - 1
    first = count - sized
    _eliminate(normal, 0, first)
    block, costs = np.empty((sized + 1, sized + 1)), np.full(len(variances), np.inf)
    for n in range(0, len(variances), 5):
        costs[n] = _cost(normal, block, variances[n])
    for stride in (2, 1):
        best = int(costs.argmin())
        for n in (best - stride, best + stride):
            if 0 <= n < len(variances):
                costs[n] = _cost(normal, block, variances[n])
    best = int(costs.argmin())
    for k in range(first, count):
        normal[k, k] += 1 / variances[best]
    _eliminate(normal, first, count)
    solution, roots, log_determinant = np.zeros(count), np.zeros((count, wanted)), sized * np.log(variances[best])
    for k in range(count):
        if k < wanted:
            roots[k, k] += 1
        for j in range(wanted):
            roots[k, j] /= normal[k, k]
        for i in range(k + 1, count):
            factor = normal[k, i]
            for j in range(wanted):
                roots[i, j] -= factor * roots[k, j]
    covariance = roots.T @ roots
    if len(expected):
        log_determinant -= _draw(normal, roots, covariance, expected)
    for k in range(count - 1, -1, -1):
        total = normal[k, count]
        for j in range(k + 1, count):
            total -= normal[k, j] * solution[j]
        solution[k] = total / normal[k, k]
        log_determinant += 2 * np.log(normal[k, k])
    return solution, variances[best], covariance, log_determinant


@kernel
def _draw(factor: np.ndarray, roots: np.ndarray, covariance: np.ndarray, expected: np.ndarray) -> float:
    """Moves the right-hand side of a Cholesky `factor` as the prior asks, and gives the cost of that.

    The prior has heavy tails: it widens until the data no longer contradict it.
    """
    count, block, pull, looseness = len(roots), np.empty((4, 4)), np.empty(3), 1.0
    for _ in range(2):
        for i in range(3):
            block[i, 3] = expected[3, i]
            for k in range(count):
                block[i, 3] -= roots[k, i] * factor[k, count]
            for j in range(3):
                block[i, j] = covariance[i, j] + looseness * expected[i, j]
        block[3, 3] = 0
        _eliminate(block, 0, 3)
        looseness = max(-block[3, 3] / 3, 1.0)
    for i in range(2, -1, -1):
        for j in range(i + 1, 3):
            block[i, 3] -= block[i, j] * pull[j]
        pull[i] = block[i, 3] / block[i, i]
    cost, drawn = 0.0, np.zeros(6)
    for k in range(count):
        move = roots[k, 0] * pull[0] + roots[k, 1] * pull[1] + roots[k, 2] * pull[2]
        factor[k, count] += move
        cost += move * move
        for i in range(6):
            drawn[i] += roots[k, i] * move
    for i in range(6):
        for j in range(6):
            covariance[i, j] += drawn[i] * drawn[j]
    return cost


@kernel
def _cost(normal: np.ndarray, block: np.ndarray, variance: float) -> float:
    """Twice the negative log likelihood of that variance, but for a constant. `block` is work space."""
    sized, first, cost = len(block) - 1, len(normal) - len(block), 0.0
    for i in range(sized + 1):
        for j in range(sized + 1):
            block[i, j] = normal[first + i, first + j]
        block[i, i] += 1 / variance if i < sized else -block[i, i]
    _eliminate(block, 0, sized)
    for k in range(sized):
        cost += np.log(variance * block[k, k] ** 2)
    return cost + block[sized, sized]


@kernel
def _eliminate(matrix: np.ndarray, start: int, stop: int) -> None:
    """In place, those rows become rows of the Cholesky factor, and the later ones their Schur complement."""
    size = np.uint64(len(matrix))
    for k in range(start, stop):
        scale = 1 / np.sqrt(max(matrix[k, k], 1e-12))
        for j in range(np.uint64(k), size):
            matrix[k, j] *= scale
        matrix[k, k] = 1 / scale
        for i in range(np.uint64(k + 1), size):
            factor = matrix[k, i]
            for j in range(i, size):
                matrix[i, j] -= factor * matrix[k, j]
