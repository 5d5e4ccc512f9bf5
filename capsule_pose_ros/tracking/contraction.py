"""Fits a wall that contracts: parts of it come inwards, about along their normals, and the remainder rests.

The displacement is a Gaussian process whose deviation, the envelope, differs from place to place. Each round takes the
envelope from what the last one found, inwards and sideways. Where the wall rests it falls to nothing, and that part
then fixes the pose. A part that has moved still tells in the direction across its move, so a view with no resting wall
gives a pose too, with a wider covariance.
"""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.field_fit import Field, FieldFit, fit_field, knot_basis
from capsule_pose_ros.tracking.nonrigid import NONRIGID, sizes_between, with_unseen


@dataclass(frozen=True)
class ContractionSettings:
    """Lengths are shares of the scene's usual depth. These were set on simulated rings that are 4 to 10 cm apart."""

    # The process, as in `NonRigidSettings`. It has so many knots inwards, sideways, and for a sway of all the wall.
    local_reach: float = 0.45
    broad_variance: float = 0.5
    knots: tuple[int, int, int] = (24, 16, 2)
    # The wall also moves sideways, by this share of the envelope.
    sideways: float = 0.22
    # Each patch moves on its own too, inwards and sideways, by these shares.
    roughness: tuple[float, float] = (0.02, 0.016)
    # Normals and the envelope are means over the patches that are this near. That bridges the folds.
    neighbourhood: float = 0.4
    # Besides the displacement, the envelope takes in this share of its variance.
    doubt_gain: float = 0.35
    # The envelope to start from, where the last frame gives none, and the rounds that it then takes.
    first_envelope: float = 0.05
    first_rounds: int = 5
    rounds: int = 2
    # A sway that could take the place of a contraction would do so, and the envelope would never find the resting wall.
    largest_sway: float = 0.002


CONTRACTION = ContractionSettings()


def fit_contraction(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    axes_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    depth_m: float,
    known: tuple[np.ndarray, np.ndarray] | None,
) -> tuple[FieldFit, np.ndarray]:
    """The fit, and the squared envelope (n,). `known` is what `SeenWall.around` gives for these patches."""
    c, (inwards, sideways, swaying) = CONTRACTION, CONTRACTION.knots
    nearness, normals = _neighbourhoods(points_m, axes_m, c.neighbourhood * depth_m)
    normals, reaches_m = unit(normals), (c.local_reach * depth_m, NONRIGID.broad_reach * depth_m)
    basis, left = knot_basis(points_m, *reaches_m, c.broad_variance, inwards)
    basis, left = basis / (1 + c.broad_variance) ** 0.5, left / (1 + c.broad_variance)
    left_sideways = c.sideways**2 * (left + np.square(basis[sideways:]).sum(axis=0)) + c.roughness[1] ** 2
    left += c.roughness[0] ** 2
    sway = (1 + NONRIGID.broad_variance) ** 0.5 * basis[:swaying]
    sizes_m = sizes_between(0.0, c.largest_sway * depth_m, depth_m)
    moves_m = known[0][:, 0].astype(float) if known else np.zeros((len(left), 3))
    squares = known[1] if known else np.full(len(left), (c.first_envelope * depth_m) ** 2)
    for _ in range(c.rounds if known else c.first_rounds):
        along = basis * np.sqrt(squares)
        free = c.sideways * along[:sideways]
        field = Field(sway, squares * left_sideways, free, along, squares * left, normals, moves_m)
        fit = fit_field(matrix, start, points_m, matches, chi2, field, sizes_m)
        start, chi2, moves_m = fit.camera_T_world, fit.chi2, fit.moves_m
        squares = np.square(np.maximum(fit.along_m, 0.0)) + c.doubt_gain * fit.along_variances
        squares += np.square(moves_m - fit.along_m[:, None] * normals).sum(axis=1)
        squares = (nearness @ squares.astype(np.float32)).astype(float) + 1e-12
    return with_unseen(fit, depth_m), squares


@kernel
def _neighbourhoods(points_m: np.ndarray, axes_m: np.ndarray, reach_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Weights (n, n) whose rows sum to 1, and by those, the mean (n, 3) of the patches' normals towards the lumen."""
    (x, y, z), f32, count = points_m.T.copy(), np.float32, len(points_m)
    nearness, normals, scale = np.empty((count, count), f32), np.empty((count, 3), f32), f32(reach_m**-2)
    for k in range(count):
        row, total, (a, b, c), (d, e, f) = nearness[k], f32(0), axes_m[k, 0], axes_m[k, 1]
        for n in range(count):
            row[n] = max(f32(1) - scale * ((x[n] - x[k]) ** 2 + (y[n] - y[k]) ** 2 + (z[n] - z[k]) ** 2), f32(0)) ** 3
            total += row[n]
        for n in range(count):
            row[n] /= total
        u, v, w = c * e - b * f, a * f - c * d, b * d - a * e
        length = np.sqrt(u * u + v * v + w * w)
        normals[k, 0], normals[k, 1], normals[k, 2] = u / length, v / length, w / length
    return nearness, (nearness @ normals).astype(np.float64)
