"""Ties a map to the lab's frame and scale by whatever is known of the poses: all of them, or some of their axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import chdtri

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.schur import cross_matrices
from capsule_pose_ros.mapping.settings import ANCHORING, BUNDLE


@dataclass(frozen=True, eq=False)
class Similarity:
    """Scales about the origin, then applies `new_T_old`."""

    new_T_old: Pose
    scale: float

    def poses(self, poses: Poses) -> Poses:
        return Poses.of([self.new_T_old]) @ Poses(poses.rotations, self.scale * poses.positions_m)

    def landmarks(self, old: Map) -> Map:
        patches, turn = old.patches, self.new_T_old.rotation.T
        return old.updated(
            points_m=self.new_T_old.apply(self.scale * patches.points_m),
            axes_m=self.scale * patches.axes_m @ turn,
            sights=patches.sights @ turn,
        )

    def reconstruction(self, old: Reconstruction) -> Reconstruction:
        keyframes = replace(old.keyframes, poses=self.poses(old.keyframes.poses))
        return replace(old, keyframes=keyframes, map=self.landmarks(old.map))


def fit_to_priors(poses: Poses, sources: Sequence[PosePriors]) -> tuple[Similarity, list[PosePriors]]:
    """The similarity that takes `poses` to the priors on them, and the priors with the noise that they then show."""
    trusts = [np.ones((len(each), 2)) / np.square(each.sigmas).clip(min=1e-30) for each in sources]
    scale = 0.0
    for _ in range(ANCHORING.rounds):
        fit = _fit(poses, sources, trusts, scale)
        moved, scale = fit.poses(poses), fit.scale
        sources = _with_shown_noise(sources, moved)
        trusts = [
            1
            / (1 + each.chi2(each.misses(moved)) / BUNDLE.prior_outlier_sigmas**2)
            / np.square(each.sigmas).clip(1e-30)
            for each in sources
        ]
    return fit, list(sources)


def fit_to_poses(poses: Poses, targets: Poses, depth_m: float) -> tuple[Similarity, np.ndarray]:
    """The similarity that takes `poses` to `targets`, row by row, and the deviations (2,) that are left."""
    fit, (priors,) = fit_to_priors(poses, [PosePriors.isotropic(np.arange(len(poses)), targets, (depth_m, 1.0))])
    return fit, priors.sigmas


def _with_shown_noise(sources: Sequence[PosePriors], poses: Poses) -> list[PosePriors]:
    squares, counts = np.zeros(6), np.zeros(6)
    for each in sources:
        if len(each) < ANCHORING.few_priors:
            squares, counts = squares + np.square(each.misses(poses)).sum(axis=0), counts + len(each) * each.constrained
    shared = np.sqrt(squares.reshape(2, 3).sum(axis=1) / counts.reshape(2, 3).sum(axis=1).clip(min=1)) + 1e-9
    return [
        PosePriors.isotropic(each.keyframes, each.poses, shared, each.constrained)
        if len(each) < ANCHORING.few_priors
        else each.scaled(each.underrating(poses, np.ones(len(poses), bool)))
        for each in sources
    ]


def _fit(poses: Poses, sources: Sequence[PosePriors], trusts: list[np.ndarray], scale: float) -> Similarity:
    """Umeyama's fit, in which each camera axis that a prior knows is one more direction. `scale` is the last one."""
    own, weights = np.vstack([poses.positions_m[each.keyframes] for each in sources]), np.vstack(trusts)[:, 0]
    given = np.vstack([each.poses.positions_m for each in sources])
    own_centre, given_centre = (np.average(each, 0, weights) for each in (own, given))
    own, given = own - own_centre, given - given_centre
    scale = scale or float(np.sqrt((weights @ np.square(given)).sum() / (weights @ np.square(own)).sum().clip(1e-30)))
    pairs = [(given, scale * own, weights)]
    for each, trust in zip(sources, trusts, strict=True):
        axes = (0, 1, 2) if each.constrained[5] else (2,) if each.constrained[3] else ()
        turns = each.poses.rotations, poses.rotations[each.keyframes]
        pairs += [(turns[0][:, :, axis], turns[1][:, :, axis], trust[:, 1] / min(len(axes), 2)) for axis in axes]
    left, _, right = np.linalg.svd(sum((a * weight[:, None]).T @ b for a, b, weight in pairs))
    rotation = left * (1, 1, np.linalg.det(left @ right)) @ right
    scale = float((weights @ (given * (own @ rotation.T))).sum() / (weights @ np.square(own)).sum().clip(1e-30))
    scale = max(scale, 1e-12)
    return Similarity(Pose(rotation, given_centre - scale * rotation @ own_centre), scale)


def as_independent(priors: PosePriors, poses: Poses, total: int) -> PosePriors:
    """Widened until they may count as independent: errors that drift do not average out, and few say little of noise.

    `total` priors of all sources were fitted.
    """
    misses = priors.misses(poses).reshape(-1, 2, 3)
    limits = BUNDLE.prior_outlier_sigmas * priors.sigmas[:, None]
    misses = misses.clip(-limits, limits)
    blocks = np.array_split(misses, min(ANCHORING.blocks, len(misses)))
    spread = sum(np.square(block.sum(axis=0)).sum(axis=1) for block in blocks)
    drift = spread / np.square(misses).sum(axis=(0, 2)).clip(min=1e-30)
    # A similarity has seven unknowns, which hide as much of the noise.
    doubt = 3 * total / chdtri(max(3 * total - 7, 1), ANCHORING.noise_confidence)
    return priors.scaled(np.sqrt(doubt * drift.clip(min=1)))


def frame_sigmas(poses: Poses, sources: Sequence[PosePriors]) -> np.ndarray:
    """(n, 2): how far the priors leave each of `poses` in doubt, on its worst axis, if the map's shape is right."""
    arms_m, by_similarity = poses.positions_m - poses.positions_m.mean(axis=0), np.zeros((len(poses), 6, 7))
    by_similarity[:, :3] = np.dstack([np.tile(np.eye(3), (len(poses), 1, 1)), -cross_matrices(arms_m), arms_m])
    by_similarity[:, 3:, 3:6] = poses.inverse().rotations
    information = 1e-6 * np.eye(7)
    for each in sources:
        rows = by_similarity[each.keyframes]
        information += (rows.transpose(0, 2, 1) @ each.informations @ rows).sum(axis=0)
    halves = by_similarity.reshape(-1, 2, 3, 7)
    return np.sqrt(np.linalg.eigvalsh(halves @ np.linalg.inv(information) @ halves.transpose(0, 1, 3, 2))[..., -1])


def onto_keyframes(priors: PosePriors, poses: Poses, keyframes: np.ndarray, keyframe_poses: Poses) -> PosePriors:
    """Priors on `poses` become priors on the nearby `keyframes`, one for each, which they miss by as much."""
    misses, near = priors.misses(poses), keyframe_poses.select(keyframes)
    own_turns = np.einsum("nij,nj->ni", (near.inverse() @ priors.predicted(poses)).rotations, misses[:, 3:])
    turns = near.rotations @ Rotation.from_rotvec(own_turns * priors.constrained[3:]).as_matrix()
    return replace(priors, keyframes=keyframes, poses=Poses(turns, near.positions_m + misses[:, :3]))
