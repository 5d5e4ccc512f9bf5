"""Bundle adjustment of a few keyframes, as one dense system.

It minimizes what `bundle.adjust` does with `Assumptions`. But it runs for every keyframe, and at this size sparse
matrices would take four times as long, most of it with the interpreter locked.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Observations, RigCamera
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.resection import apply_step, linearize, robust_weight


class Points(NamedTuple):
    """Row by row. A point's inverse distance from the keyframe `hosts` is `nearness`, give or take 1 / `firmness`.

    `trusts` scale what each point says about the poses.
    """

    points_m: np.ndarray
    held: np.ndarray
    trusts: np.ndarray
    hosts: np.ndarray
    nearness: np.ndarray
    firmness: np.ndarray


class Sweeps(NamedTuple):
    """A rolling shutter takes `readout_s`, while each keyframe makes its pose step of `rates` in a second.

    Each observation is read at its share `times` of that.
    """

    times: np.ndarray
    readout_s: float
    rates: np.ndarray


class WindowFit(NamedTuple):
    """`depth_sigmas` are shares of the distance, and take the poses as exact.

    `covariance` is that of the last pose's step, and takes the fixed poses as exact. The matches ask for a readout
    that is `shortfall_s` longer, with the inverse variance `weight`.
    """

    poses: Poses
    covariance: np.ndarray
    points_m: np.ndarray
    chi2: np.ndarray
    depth_sigmas: np.ndarray
    shortfall_s: float
    weight: float


def adjust_window(
    cameras: tuple[RigCamera, ...],
    poses: Poses,
    fixed: int,
    points: Points,
    seen: Observations,
    changes: np.ndarray,
    sweeps: Sweeps,
    moves_m: np.ndarray,
) -> WindowFit:
    """All cameras have one view. `changes` takes the last few positions to whitened changes of velocity.

    Since each keyframe, the wall has moved by about its `moves_m`.
    """
    matrix, mounts = cameras[0].view.matrix, Poses.of(camera.first_T_camera for camera in cameras).inverse().matrices
    matrices, free, count = poses.inverse().matrices, len(poses) - fixed, len(points.points_m)
    arms_m = points.points_m - poses.positions_m[points.hosts]
    distances_m = np.linalg.norm(arms_m, axis=1)
    pose_damping = np.diag(np.tile(np.repeat([np.median(distances_m), 1.0], 3), free) ** -2.0)
    chi2, roots = np.empty(len(seen.keyframes)), np.zeros((count, 3, 3))
    reduced = np.empty((count, 3, 6 * free + 2))

    def jolts(matrices: np.ndarray) -> np.ndarray:
        last = matrices[len(matrices) - changes.shape[1] :]
        return changes @ -np.einsum("nji,nj->ni", last[:, :, :3], last[:, :, 3])

    for slack_px in GROWTH.slacks_px:
        ease = 1 / np.hypot(1.0, slack_px / GROWTH.usual_error_px)
        problem = (matrix, mounts, fixed, seen, sweeps, slack_px, moves_m, ease, chi2)
        damping = BUNDLE.loose_damping / (1 + slack_px**2) * points.trusts / (BUNDLE.max_point_step * distances_m) ** 2
        normal = np.zeros((6 * free + 2,) * 2)
        before = _linearize(*problem, matrices, points, normal, reduced, roots)
        _eliminate(reduced, roots, damping, points.held)
        flat = reduced.reshape(3 * count, -1)
        normal -= flat.T @ flat

        misses = ease * jolts(matrices)
        strains = np.square(misses).sum(axis=1) / GROWTH.jolt_chi2
        by_steps = np.zeros((len(changes), 3, free, 6))
        by_steps[..., :3] = ease * np.einsum("rk,kji->rikj", changes[:, -free:], matrices[fixed:, :, :3])
        rows = (
            np.dstack([by_steps.reshape(len(changes), 3, 6 * free), 0 * misses, misses])
            / np.sqrt(1 + strains)[:, None, None]
        )
        normal += np.tensordot(rows, rows, ((0, 1), (0, 1)))
        before += GROWTH.jolt_chi2 * np.log1p(strains).sum()

        steps = np.linalg.solve(normal[:-2, :-2] + pose_damping, normal[:-2, -1])
        steps_m = np.einsum("nji,nj->ni", roots, reduced @ np.append(-steps, (0.0, 1.0)))
        for share in BUNDLE.step_shares:
            tried, tried_m = _stepped(matrices, points, share * steps.reshape(-1, 6), share * steps_m)
            moved = points._replace(points_m=tried_m)
            after = _linearize(*problem, tried, moved, normal[:0], reduced, roots)
            after += GROWTH.jolt_chi2 * np.log1p(np.square(ease * jolts(tried)).sum(axis=1) / GROWTH.jolt_chi2).sum()
            if after < before:
                matrices, points = tried, moved
                break
    sigmas_m = np.sqrt(points.trusts * np.square(roots).sum(axis=(1, 2)))
    distances_m = np.linalg.norm(points.points_m - poses.positions_m[points.hosts], axis=1)
    solved = np.linalg.solve(
        normal[:-2, :-2] + pose_damping, np.column_stack([np.eye(6 * free)[:, -6:], normal[:-2, -2:]])
    )
    weight, pull = (normal[-2, -2:] - normal[-2, :-2] @ solved[:, -2:]).tolist()
    poses, weight = Poses.from_matrices(matrices).inverse(), max(weight, 1e-9)
    return WindowFit(poses, solved[-6:, :6], points.points_m, chi2, sigmas_m / distances_m, pull / weight, weight)


@kernel
def _linearize(
    matrix: np.ndarray,
    mounts: np.ndarray,
    fixed: int,
    seen: Observations,
    sweeps: Sweeps,
    slack_px: float,
    moves_m: np.ndarray,
    ease: float,
    chi2: np.ndarray,
    poses: np.ndarray,
    points: Points,
    normal: np.ndarray,
    couplings: np.ndarray,
    blocks: np.ndarray,
) -> float:
    """The cost, and `chi2`. Unless `normal` is empty, it fills the last three.

    Their columns are by the poses' steps, then by the readout, and last the pulls.
    """
    cost, wanted, observations = 0.0, len(normal) > 0, len(chi2)
    if wanted:
        couplings[:], blocks[:] = 0.0, 0.0
    by_point, own, rows, arm = np.empty(3), np.zeros((2, 7)), np.empty((2, 7)), np.empty(3)
    # After the observations come the guesses, one for each point.
    for k in range(observations + len(blocks)):
        point = seen.landmarks[k] if k < observations else k - observations
        if k >= observations and points.firmness[point] == 0:
            continue
        keyframe = seen.keyframes[k] if k < observations else points.hosts[point]
        left, mount = poses[keyframe], mounts[seen.cameras[k] if k < observations else 0]
        for i in range(3):
            arm[i] = left[i, 3]
            for j in range(3):
                arm[i] += left[i, j] * points.points_m[point, j]
        if k < observations:
            moved_px = matrix[0, 0] * moves_m[keyframe] / max(arm[2], 1e-9)
            linearize(matrix, mount, arm, seen.matches[k], np.sqrt(slack_px**2 + moved_px**2), own)
            time = sweeps.times[k]
        else:
            nearness, time = (arm[0] ** 2 + arm[1] ** 2 + arm[2] ** 2) ** -0.5, 0.0
            own[:] = 0.0
            for j in range(3):
                own[0, j] = -arm[j] * nearness**3 * ease * points.firmness[point]
            own[0, 6] = (points.nearness[point] - nearness) * ease * points.firmness[point]
        for r in range(2):
            for j in range(3):
                rows[r, j] = own[r, 0] * mount[0, j] + own[r, 1] * mount[1, j] + own[r, 2] * mount[2, j]
            rows[r, 6] = 0.0
            for j in range(3):
                rows[r, 3 + j] = arm[(j + 1) % 3] * rows[r, (j + 2) % 3] - arm[(j + 2) % 3] * rows[r, (j + 1) % 3]
            for j in range(6):
                rows[r, 6] += time * rows[r, j] * sweeps.rates[keyframe, j]
            own[r, 6] -= sweeps.readout_s * rows[r, 6]
        square, weight = own[0, 6] ** 2 + own[1, 6] ** 2, 1.0
        if k < observations:
            chi2[k] = square = square if arm[2] > 0 else 1e12
            weight = robust_weight(square)
        cost += points.trusts[point] * square * np.sqrt(weight)
        weight *= points.trusts[point]
        first = 6 * (keyframe - fixed)
        for r in range(2 if wanted else 0):
            for j in range(3):
                by_point[j] = rows[r, 0] * left[0, j] + rows[r, 1] * left[1, j] + rows[r, 2] * left[2, j]
            for i in range(3):
                slope = weight * by_point[i]
                couplings[point, i, -2] += slope * rows[r, 6]
                couplings[point, i, -1] += slope * own[r, 6]
                for j in range(3):
                    blocks[point, i, j] += slope * by_point[j]
                for j in range(6 if first >= 0 else 0):
                    couplings[point, i, first + j] += slope * rows[r, j]
            normal[-2, -2] += weight * rows[r, 6] ** 2
            normal[-2, -1] += weight * rows[r, 6] * own[r, 6]
            for i in range(6 if first >= 0 else 0):
                slope = weight * rows[r, i]
                normal[first + i, -2] += slope * rows[r, 6]
                normal[-2, first + i] += slope * rows[r, 6]
                normal[first + i, -1] += slope * own[r, 6]
                for j in range(6):
                    normal[first + i, first + j] += slope * rows[r, j]
    return cost


@kernel
def _eliminate(couplings: np.ndarray, blocks: np.ndarray, damping: np.ndarray, held: np.ndarray) -> None:
    """Each block becomes the inverse of its Cholesky factor, and that multiplies the point's couplings."""
    for point in range(len(blocks)):
        m, rows = blocks[point], couplings[point]
        a = (m[0, 0] + damping[point]) ** -0.5
        b, c = m[1, 0] * a, m[2, 0] * a
        d = max(m[1, 1] + damping[point] - b * b, damping[point]) ** -0.5
        e = (m[2, 1] - b * c) * d
        f = max(m[2, 2] + damping[point] - c * c - e * e, damping[point]) ** -0.5
        m[:] = 0.0
        if not held[point]:
            m[0, 0], m[1, 1], m[2, 2] = a, d, f
            m[1, 0], m[2, 1], m[2, 0] = -b * a * d, -e * d * f, (b * e * d - c) * a * f
        for i in range(2, -1, -1):
            x, y, z = m[i, 0], m[i, 1], m[i, 2]
            for j in range(rows.shape[1]):
                rows[i, j] = x * rows[0, j] + y * rows[1, j] + z * rows[2, j]


@kernel
def _stepped(
    poses: np.ndarray, points: Points, steps: np.ndarray, steps_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`steps` are those of the last poses. Along its line of sight, a point steps in inverse distance."""
    stepped, points_m, arm = poses.copy(), points.points_m + steps_m, np.empty(3)
    for k in range(len(steps)):
        apply_step(stepped[len(poses) - len(steps) + k], steps[k])
    for point in range(len(points_m)):
        host, along, square = poses[points.hosts[point]], 0.0, 1e-30
        for j in range(3):
            arm[j] = points.points_m[point, j] + host[0, j] * host[0, 3] + host[1, j] * host[1, 3]
            arm[j] += host[2, j] * host[2, 3]
            along, square = along + arm[j] * steps_m[point, j], square + arm[j] ** 2
        growth = 1 / min(max(1 - along / square, 0.5), 3.0) - 1
        for j in range(3):
            points_m[point, j] += (
                growth * (arm[j] + steps_m[point, j] - along / square * arm[j]) - along / square * arm[j]
            )
    return stepped, points_m
