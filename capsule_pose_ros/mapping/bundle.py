"""Bundle adjustment: the poses and points that best explain the observations and the priors together.

The unknowns of a keyframe are a pose step, as `resection` defines it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Observations, Reconstruction
from capsule_pose_ros.mapping.assumptions import Assumptions
from capsule_pose_ros.mapping.schur import SchurSolver, block_diagonal, cross_matrices
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.runtime.progress import progress
from capsule_pose_ros.vision.resection import apply_step, linearize, robust_weight


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each observation's squared Mahalanobis distance, and each landmark's deviation as a share of its distance."""

    reconstruction: Reconstruction
    chi2: np.ndarray
    depth_sigmas: np.ndarray


def adjust(
    reconstruction: Reconstruction,
    slacks_px: tuple[float, ...],
    fixed: int = 0,
    converge: bool = False,
    assumptions: Assumptions | None = None,
    held: np.ndarray | None = None,
) -> Adjustment:
    """One damped Gauss-Newton step for each of `slacks_px`, which widen the observations' own errors.

    The first `fixed` keyframes stay where they are, and so do the landmarks in the mask `held`, which by default is the
    reconstruction's. Inherited ones are drawn to where they start. With `converge`, the last step repeats while the
    cost falls.
    """
    seen, poses = reconstruction.observations, reconstruction.keyframes.poses
    points_m, count = reconstruction.map.points_m.astype(float), len(reconstruction.map)
    reach_m = np.linalg.norm(points_m[seen.landmarks] - poses.positions_m[seen.keyframes], axis=1)
    counts = np.maximum(np.bincount(seen.landmarks, minlength=count), 1)
    distances_m = np.bincount(seen.landmarks, reach_m, count) / counts + 1e-9
    hosts, held = seen.first_keyframes(count), reconstruction.held if held is None else held
    # These hold a pose on an axis that nothing constrains, and a point that is free along its line of sight.
    pose_damping = np.diag(np.repeat([np.median(reach_m) if len(reach_m) else 1.0, 1.0], 3) ** -2.0)
    point_damping = np.eye(3) / (BUNDLE.max_point_step * distances_m[:, None, None]) ** 2
    couplings, chi2 = np.empty((len(reach_m), 6, 3), np.float32), np.empty(len(reach_m))
    solver, inherited = SchurSolver(reconstruction, fixed), reconstruction.inherited_informations()

    def inherited_pulls(points_m: np.ndarray) -> tuple[np.ndarray, float]:
        """With their cost."""
        pulls = np.einsum("nij,nj->ni", inherited, misses_m := reconstruction.map.points_m - points_m)
        return pulls, float(np.vdot(pulls, misses_m))

    schedule = (*slacks_px, *slacks_px[-1:] * (BUNDLE.max_extra_steps if converge else 0))
    for done, slack_px in enumerate(progress(schedule, "Adjusting", len(schedule)), 1):
        assumed = assumptions and assumptions.slackened(slack_px)
        by_pose, by_point = _normals(*_cameras(reconstruction, poses), points_m, seen, slack_px, couplings, chi2)
        if assumed:
            assumed.add_depths(seen, poses, points_m, by_pose, by_point, couplings)
        normal, pose_pulls = block_diagonal(by_pose[fixed:, :, :6] + pose_damping), by_pose[fixed:, :, 6].ravel()
        parts = [prior_normals(priors, poses, fixed) for priors in reconstruction.priors]
        for prior_normal, prior_pulls in parts + ([assumed.motion_normals(poses, fixed)] if assumed else []):
            normal, pose_pulls = normal + prior_normal, pose_pulls + prior_pulls
        # To close a loop, a map that nothing holds must carry its points along, however slack the observations are.
        ease = 1.0 if solver.is_held else BUNDLE.loose_damping / (1 + slack_px**2)
        spreads = np.linalg.inv(by_point[:, :, :3] + inherited + ease * point_damping)
        spreads[held] = 0
        point_pulls, before = inherited_pulls(points_m)
        solve = solver.prepared(poses, normal, spreads, couplings)
        pose_steps, point_steps_m = solve(pose_pulls, by_point[:, :, 3] + point_pulls)

        before = after = before + _cost(reconstruction, assumed, poses, points_m, chi2)
        for share in BUNDLE.step_shares:
            tried = _stepped(poses, share * pose_steps)
            tried_m = _moved(points_m, share * point_steps_m, poses.select(hosts), tried.select(hosts))
            tried_m[held] = points_m[held]
            tried_chi2 = _chi2(*_cameras(reconstruction, tried)[:2], tried_m, seen, slack_px)
            cost = _cost(reconstruction, assumed, tried, tried_m, tried_chi2) + inherited_pulls(tried_m)[1]
            if cost < before:
                poses, points_m, chi2, after = tried, tried_m, tried_chi2, cost
                break
        if done >= len(slacks_px) and before - after <= BUNDLE.converged_share * before:
            break
    keyframes, landmarks = replace(reconstruction.keyframes, poses=poses), reconstruction.map.updated(points_m=points_m)
    depth_sigmas = np.sqrt(np.einsum("nii->n", spreads)) / distances_m
    return Adjustment(replace(reconstruction, keyframes=keyframes, map=landmarks), chi2, depth_sigmas)


def observed_chi2(reconstruction: Reconstruction) -> np.ndarray:
    """Each observation's squared Mahalanobis distance from where its landmark should show."""
    cameras = _cameras(reconstruction, reconstruction.keyframes.poses)[:2]
    return _chi2(*cameras, reconstruction.map.points_m.astype(float), reconstruction.observations, 0.0)


def _cost(
    reconstruction: Reconstruction, assumed: Assumptions | None, poses: Poses, points_m: np.ndarray, chi2: np.ndarray
) -> float:
    """The robust losses whose slopes weigh the observations and the priors."""
    knee = BUNDLE.prior_outlier_sigmas**2
    priors = sum(knee * np.log1p(each.chi2(each.misses(poses)) / knee).sum() for each in reconstruction.priors)
    priors += assumed.cost(reconstruction.observations, poses, points_m) if assumed else 0.0
    return float(chi2 @ np.sqrt(robust_weight(chi2)) + priors)  # type: ignore[arg-type]


def _moved(points_m: np.ndarray, steps_m: np.ndarray, hosts: Poses, stepped_hosts: Poses) -> np.ndarray:
    """Takes each step as one of direction and inverse distance in a camera that sees the point.

    Pixels are nearly linear in those, so even a far point may take a long step, and keeps up with a camera that turns.
    """
    turns, arms_m = (stepped_hosts @ hosts.inverse()).rotations, points_m - hosts.positions_m
    carried_m = np.einsum("nij,nj->ni", turns, arms_m)
    spins_m = (carried_m - np.einsum("nji,nj->ni", turns, arms_m)) / 2
    own_m = steps_m - (stepped_hosts.positions_m - hosts.positions_m) - spins_m
    along = (own_m * arms_m).sum(axis=1, keepdims=True) / np.square(arms_m).sum(axis=1, keepdims=True).clip(min=1e-30)
    arms_m = (arms_m + own_m - along * arms_m) / (1 - along).clip(*BUNDLE.nearness_factors)
    return stepped_hosts.positions_m + np.einsum("nij,nj->ni", turns, arms_m)


def _cameras(reconstruction: Reconstruction, poses: Poses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each camera: its matrix, its camera_T_world in each keyframe, and its step for a step of the first camera."""
    cameras = reconstruction.cameras
    mounts = Poses.of(camera.first_T_camera for camera in cameras).inverse()
    cameras_T_world = np.array([(mounts.select(np.array([n])) @ poses.inverse()).matrices for n in range(len(mounts))])
    adjoints = np.zeros((len(mounts), 6, 6))
    adjoints[:, :3, :3] = adjoints[:, 3:, 3:] = mounts.rotations
    adjoints[:, :3, 3:] = cross_matrices(mounts.positions_m) @ mounts.rotations
    return np.array([camera.view.matrix for camera in cameras]), cameras_T_world, adjoints


def prior_normals(priors: PosePriors, poses: Poses, fixed: int) -> tuple[sparse.bsr_matrix, np.ndarray]:
    """The priors' share of the free poses' normal equations, and of their right-hand side."""
    misses, predicted, count = priors.misses(poses), priors.predicted(poses), len(priors)
    trust = (1 + priors.chi2(misses) / BUNDLE.prior_outlier_sigmas**2).repeat(3, axis=1) ** -0.5
    weights = block_diagonal(priors.informations * trust[:, :, None] * trust[:, None])

    def by_steps_of(keyframes: np.ndarray, blocks: np.ndarray) -> sparse.bsr_matrix:
        return sparse.bsr_matrix((blocks, keyframes, np.arange(count + 1)), (6 * count, 6 * len(poses)))

    own, origin = np.tile(np.eye(6), (2, count, 1, 1))
    own[:, :3, :3] = predicted.rotations
    jacobian = by_steps_of(priors.keyframes, -own)
    if priors.origins is not None:
        origin[:, :3, 3:], origin[:, 3:, 3:] = -cross_matrices(predicted.positions_m), predicted.inverse().rotations
        jacobian += by_steps_of(priors.origins, origin)
    jacobian = jacobian.tocsc()[:, 6 * fixed :].tobsr((6, 6)) if fixed else jacobian
    return jacobian.T @ weights @ jacobian, jacobian.T @ (weights @ misses.ravel())


def _stepped(poses: Poses, steps: np.ndarray) -> Poses:
    """`steps` are those of the last poses."""
    cameras_T_world = poses.inverse().matrices
    for matrix, step in zip(cameras_T_world[len(poses) - len(steps) :], steps, strict=True):
        apply_step(matrix, step)
    return Poses.from_matrices(cameras_T_world).inverse()


@kernel
def _chi2(
    matrices: np.ndarray, poses: np.ndarray, points_m: np.ndarray, seen: Observations, slack_px: float
) -> np.ndarray:
    chi2, rows = np.empty(len(seen.keyframes)), np.empty((2, 7))
    for k in range(len(chi2)):
        camera, point = seen.cameras[k], seen.landmarks[k]
        pose = poses[camera, seen.keyframes[k]]
        chi2[k] = linearize(matrices[camera], pose, points_m[point], seen.matches[k], slack_px, rows)
    return chi2


@kernel
def _normals(
    matrices: np.ndarray,
    poses: np.ndarray,
    adjoints: np.ndarray,
    points_m: np.ndarray,
    seen: Observations,
    slack_px: float,
    couplings: np.ndarray,
    chi2: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations' diagonal blocks, each with its right-hand side as a last column. Fills the last two."""
    by_pose, by_point = np.zeros((poses.shape[1], 6, 7)), np.zeros((len(points_m), 3, 4))
    a, b = np.empty((2, 7)), np.empty((2, 4))
    for k in range(len(chi2)):
        keyframe, camera, point = seen.keyframes[k], seen.cameras[k], seen.landmarks[k]
        pose = poses[camera, keyframe]
        chi2[k] = linearize(matrices[camera], pose, points_m[point], seen.matches[k], slack_px, a)
        weight = robust_weight(chi2[k])
        for i in range(2):
            for j in range(3):
                b[i, j] = a[i, 0] * pose[0, j] + a[i, 1] * pose[1, j] + a[i, 2] * pose[2, j]
            b[i, 3] = a[i, 6]
        if camera != 0:
            own = a.copy()
            for i in range(2):
                for j in range(6):
                    a[i, j] = 0
                    for n in range(6):
                        a[i, j] += own[i, n] * adjoints[camera, n, j]
        for i in range(6):
            for j in range(7):
                by_pose[keyframe, i, j] += weight * (a[0, i] * a[0, j] + a[1, i] * a[1, j])
            for j in range(3):
                couplings[k, i, j] = weight * (a[0, i] * b[0, j] + a[1, i] * b[1, j])
        for i in range(3):
            for j in range(4):
                by_point[point, i, j] += weight * (b[0, i] * b[0, j] + b[1, i] * b[1, j])
    return by_pose, by_point
