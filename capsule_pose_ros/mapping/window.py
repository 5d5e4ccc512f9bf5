"""Bundle adjustment of a few keyframes, as one dense system.

It minimizes what `bundle.adjust` does with `Assumptions`. But it runs for every keyframe, and at this size sparse
matrices would take several times as long, most of it with the interpreter locked.
"""

from typing import NamedTuple

import numpy as np

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Observations, RigCamera
from capsule_pose_ros.mapping.assumptions import slack_factor
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.mapping.window_equations import (
    Points,
    Sweeps,
    Window,
    new_elimination,
    point_steps,
    reduce,
    stepped_window,
)


class WindowFit(NamedTuple):
    """`depth_sigmas` are shares of the distance, and take the poses as exact.

    `covariance` is that of the last pose's step, and takes the fixed poses as exact.
    """

    poses: Poses
    covariance: np.ndarray
    points_m: np.ndarray
    chi2: np.ndarray
    depth_sigmas: np.ndarray


class WindowProblem:
    """The keyframes after the first `fixed` are free. All cameras have one view.

    Since each keyframe, the wall has moved by about its `moves_m`. `changes` takes the last few positions to whitened
    changes of velocity.
    """

    def __init__(
        self,
        cameras: tuple[RigCamera, ...],
        poses: Poses,
        fixed: int,
        points: Points,
        seen: Observations,
        sweeps: Sweeps,
        moves_m: np.ndarray,
        changes: np.ndarray | None = None,
    ) -> None:
        self._order, self._free = np.argsort(seen.landmarks, kind="stable"), len(poses) - fixed
        self._changes = np.zeros((0, self._free)) if changes is None else changes
        seen, sweeps = seen.select(self._order), sweeps._replace(times=sweeps.times[self._order])
        starts = np.searchsorted(seen.landmarks, np.arange(len(points.hosts) + 1))
        mounts = Poses.of(camera.first_T_camera for camera in cameras).inverse().matrices
        self._window = Window(cameras[0].view.matrix, mounts, fixed, seen, starts, sweeps, moves_m)
        self._matrices, self._points, self._chi2 = poses.inverse().matrices, points, np.empty(len(self._order))
        self._eliminated, self._hosts_m = new_elimination(self._window, points), poses.positions_m[points.hosts]
        distances_m = np.linalg.norm(points.points_m - self._hosts_m, axis=1)
        self._pose_damping = np.tile(np.repeat([np.median(distances_m), 1.0], 3), self._free) ** -2.0
        self._point_damping = BUNDLE.loose_damping * points.trusts / (BUNDLE.max_point_step * distances_m) ** 2

    def adjust(self) -> WindowFit:
        for slack_px in GROWTH.slacks_px:
            normal, before = self._linearize(slack_px)
            steps = np.linalg.solve(normal[:-2, :-2], normal[:-2, -1])
            steps_m = point_steps(self._eliminated, steps)
            for share in BUNDLE.step_shares:
                tried, tried_m = stepped_window(
                    self._matrices, self._points, share * steps.reshape(-1, 6), share * steps_m
                )
                moved = self._points._replace(points_m=tried_m)
                if self._cost(tried, moved, slack_px, normal[:0]) < before:
                    self._matrices, self._points = tried, moved
                    break
        points, chi2 = self._points, np.empty_like(self._chi2)
        chi2[self._order] = self._chi2
        sigmas_m = np.sqrt(points.trusts * np.square(self._eliminated.roots).sum(axis=(1, 2)))
        sigmas = sigmas_m / np.linalg.norm(points.points_m - self._hosts_m, axis=1)
        covariance = np.linalg.solve(normal[:-2, :-2], np.eye(6 * self._free)[:, -6:])[-6:]
        return WindowFit(Poses.from_matrices(self._matrices).inverse(), covariance, points.points_m, chi2, sigmas)

    def readout_shortfall(self) -> tuple[float, float]:
        """How much longer a readout the matches ask for, and the inverse variance of that."""
        normal = self._linearize(GROWTH.slacks_px[-1])[0]
        weight, pull = normal[-2, -2:] - normal[-2, :-2] @ np.linalg.solve(normal[:-2, :-2], normal[:-2, -2:])
        return float(pull / max(weight, 1e-9)), float(max(weight, 1e-9))

    def _linearize(self, slack_px: float) -> tuple[np.ndarray, float]:
        """The damped normal equations, and the cost."""
        free, changes, normal = self._free, self._changes, np.zeros((6 * self._free + 2,) * 2)
        cost, ease = self._cost(self._matrices, self._points, slack_px, normal), 1 / slack_factor(slack_px)
        normal = np.tril(normal) + np.tril(normal, -1).T
        normal[np.diag_indices(6 * free)] += self._pose_damping
        misses, by_steps = ease * self._jolts(self._matrices), np.zeros((len(changes), 3, free, 6))
        by_steps[..., :3] = ease * np.einsum("rk,kji->rikj", changes[:, -free:], self._matrices[-free:, :, :3])
        rows = np.dstack([by_steps.reshape(len(changes), 3, 6 * free), 0 * misses, misses])
        rows /= np.sqrt(1 + np.square(misses).sum(axis=1) / GROWTH.jolt_chi2)[:, None, None]
        rows = rows.reshape(-1, len(normal))
        return normal + rows.T @ rows, cost

    def _cost(self, matrices: np.ndarray, points: Points, slack_px: float, normal: np.ndarray) -> float:
        ease, damping = 1 / slack_factor(slack_px), self._point_damping / (1 + slack_px**2)
        cost = reduce(self._window, matrices, points, slack_px, ease, damping, self._eliminated, self._chi2, normal)
        strains = np.square(ease * self._jolts(matrices)).sum(axis=1) / GROWTH.jolt_chi2
        return float(cost + GROWTH.jolt_chi2 * np.log1p(strains).sum())

    def _jolts(self, matrices: np.ndarray) -> np.ndarray:
        last = matrices[len(matrices) - self._changes.shape[1] :]
        return self._changes @ -np.einsum("nji,nj->ni", last[:, :, :3], last[:, :, 3])
