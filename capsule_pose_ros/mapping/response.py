"""How an adjusted map would answer small shifts of its observations, to first order."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from capsule_pose_ros.map.reconstruction import Observations, Reconstruction
from capsule_pose_ros.mapping.bundle import prior_normals
from capsule_pose_ros.mapping.schur import SchurSolver, block_diagonal
from capsule_pose_ros.mapping.settings import BUNDLE
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.vision.resection import linearize, robust_weight


class Response(NamedTuple):
    """For each shift, and last for the present residuals: how the poses follow, (shifts + 1, keyframes, 6).

    `products` (shifts + 1, shifts + 1) are those of the whitened residuals that no move of poses and points takes up.
    `parts` are their shares in some equal spans of the observations.
    """

    products: np.ndarray
    parts: np.ndarray
    pose_steps: np.ndarray


def respond(reconstruction: Reconstruction, shifts_px: np.ndarray, slack_px: float, spans: int) -> Response:
    """To each of `shifts_px` (shifts, observations, 2). All observations must be by the first camera."""
    seen, poses, count = reconstruction.observations, reconstruction.keyframes.poses, len(reconstruction.map)
    rows, depth_m = np.arange(len(seen.keyframes) + 1), reconstruction.depth_m
    points_m, matrix = reconstruction.map.points_m.astype(float), reconstruction.view.matrix
    whitened = _whitened(matrix, poses.inverse().matrices, points_m, seen, slack_px)
    of_pose, of_point = whitened[:, :, :6], whitened[:, :, :3] @ poses.inverse().rotations[seen.keyframes]
    # A sideways step of the camera shifts a pixel by the focal length over the depth.
    of_pixel = of_pose[:, :, :2] * reconstruction.observed_m()[:, 2, None, None] / matrix[0, 0]
    targets = [*np.einsum("nij,snj->sni", of_pixel, shifts_px).reshape(len(shifts_px), -1), whitened[:, :, 6].ravel()]

    by_pose = sparse.bsr_matrix((of_pose, seen.keyframes, rows), (2 * rows[-1], 6 * len(poses)))
    by_point = sparse.bsr_matrix((of_point, seen.landmarks, rows), (2 * rows[-1], 3 * count))
    to_poses, to_points = by_pose.T, by_point.T
    holding = block_diagonal(np.tile(np.diag(np.repeat([depth_m**-2, 1.0], 3)), (len(poses), 1, 1)))
    prior_pulls = np.zeros((len(targets), 6 * len(poses)))
    for priors in reconstruction.priors:
        normal, pulls = prior_normals(priors, poses, 0)
        holding, prior_pulls[-1] = holding + normal, prior_pulls[-1] + pulls
    blocks = np.tile(BUNDLE.loose_damping * np.eye(3) / (BUNDLE.max_point_step * depth_m) ** 2, (count, 1, 1))
    np.add.at(blocks, seen.landmarks, of_point.transpose(0, 2, 1) @ of_point)
    couplings = (of_pose.transpose(0, 2, 1) @ of_point).astype(np.float32)
    spreads = np.linalg.inv(blocks + reconstruction.inherited_informations())
    solve = SchurSolver(reconstruction, 0).prepared(poses, to_poses @ by_pose + holding, spreads, couplings)
    left, pose_steps = [], []
    for target, pulls in zip(targets, prior_pulls, strict=True):
        of_poses, of_points = solve(to_poses @ target + pulls, (to_points @ target).reshape(-1, 3))
        left.append(target - by_pose @ of_poses.ravel() - by_point @ of_points.ravel())
        pose_steps.append(of_poses.ravel())
    parts = np.array([span @ span.T for span in np.array_split(np.array(left), spans, axis=1)])
    steps, products = np.array(pose_steps), parts.sum(axis=0)
    products[:-1] += steps[:-1] @ (holding @ steps.T - prior_pulls.T)
    return Response(products, parts, steps.reshape(len(steps), -1, 6))


@kernel
def _whitened(
    matrix: np.ndarray, poses: np.ndarray, points_m: np.ndarray, seen: Observations, slack_px: float
) -> np.ndarray:
    """(observations, 2, 7): the rows that `linearize` gives, times the root of their weight."""
    out = np.empty((len(seen.keyframes), 2, 7))
    for k in range(len(out)):
        pose, point_m = poses[seen.keyframes[k]], points_m[seen.landmarks[k]]
        root = np.sqrt(robust_weight(linearize(matrix, pose, point_m, seen.matches[k], slack_px, out[k])))
        for i in range(2):
            for j in range(7):
                out[k, i, j] *= root
    return out
