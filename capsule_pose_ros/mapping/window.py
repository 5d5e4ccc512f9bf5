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
from capsule_pose_ros.mapping.window_equations import Points, Sweeps, Window, new_elimination, point_steps, reduce
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.resection import apply_step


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
    order, chi2 = np.argsort(seen.landmarks, kind="stable"), np.empty(len(seen.keyframes))
    seen, sweeps = seen.select(order), sweeps._replace(times=sweeps.times[order])
    window = Window(matrix, mounts, fixed, seen, np.searchsorted(seen.landmarks, np.arange(count + 1)), sweeps, moves_m)
    eliminated = new_elimination(window, points)

    def jolts(matrices: np.ndarray) -> np.ndarray:
        last = matrices[len(matrices) - changes.shape[1] :]
        return changes @ -np.einsum("nji,nj->ni", last[:, :, :3], last[:, :, 3])

    for slack_px in GROWTH.slacks_px:
        ease = 1 / np.hypot(1.0, slack_px / GROWTH.usual_error_px)
        damping = BUNDLE.loose_damping / (1 + slack_px**2) * points.trusts / (BUNDLE.max_point_step * distances_m) ** 2
        normal = np.zeros((6 * free + 2,) * 2)
        before = reduce(window, matrices, points, slack_px, ease, damping, eliminated, chi2, normal)
        normal = np.tril(normal) + np.tril(normal, -1).T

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
        steps_m = point_steps(eliminated, steps)
        for share in BUNDLE.step_shares:
            tried, tried_m = _stepped(matrices, points, share * steps.reshape(-1, 6), share * steps_m)
            moved = points._replace(points_m=tried_m)
            after = reduce(window, tried, moved, slack_px, ease, damping, eliminated, chi2, normal[:0])
            after += GROWTH.jolt_chi2 * np.log1p(np.square(ease * jolts(tried)).sum(axis=1) / GROWTH.jolt_chi2).sum()
            if after < before:
                matrices, points = tried, moved
                break
    chi2[order] = chi2.copy()
    sigmas_m = np.sqrt(points.trusts * np.square(eliminated.roots).sum(axis=(1, 2)))
    distances_m = np.linalg.norm(points.points_m - poses.positions_m[points.hosts], axis=1)
    solved = np.linalg.solve(
        normal[:-2, :-2] + pose_damping, np.column_stack([np.eye(6 * free)[:, -6:], normal[:-2, -2:]])
    )
    weight, pull = (normal[-2, -2:] - normal[-2, :-2] @ solved[:, -2:]).tolist()
    poses, weight = Poses.from_matrices(matrices).inverse(), max(weight, 1e-9)
    return WindowFit(poses, solved[-6:, :6], points.points_m, chi2, sigmas_m / distances_m, pull / weight, weight)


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
