"""Fits a wall that contracts: parts of it come inwards, about along their normals, and the remainder rests.

The displacement is a Gaussian process whose deviation, the envelope, differs from place to place. Each round takes the
envelope from what the last one found, inwards and sideways. Where the wall rests it falls to nothing, and that part
then fixes the pose. A part that has moved still tells in the direction across its move, so a view with no resting wall
gives a pose too, with a wider covariance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.tracking.course import Course
from capsule_pose_ros.tracking.field_fit import NO_ROWS, Field, FieldFit, fit_field, knot_basis
from capsule_pose_ros.tracking.nonrigid import NONRIGID, sizes_between, with_unseen


@dataclass(frozen=True)
class ContractionSettings:
    """Lengths are shares of the scene's usual depth. These were set on simulated rings that are 4 to 10 cm apart."""

    # The process, as in `NonRigidSettings`. It has so many knots inwards, sideways, and for a sway of all the wall.
    # The narrow local reach takes less wall to have moved, and gives the better pose. Only broad rings need the other.
    local_reaches: tuple[float, float] = (0.38, 0.65)
    broad_variance: float = 0.25
    knots: tuple[int, int, int] = (24, 16, 2)
    # The wall also moves sideways, by this share of the envelope.
    sideways: float = 0.22
    # Each patch moves on its own too, inwards and sideways, by these shares.
    roughness: tuple[float, float] = (0.02, 0.016)
    # Normals are means over the patches that are this near, which bridges the folds. The envelope is steep at the foot
    # of a ring, so it is a mean over those that are that near.
    neighbourhood: float = 0.4
    envelope_reach: float = 0.25
    # Besides the displacement, the envelope takes in this share of its variance.
    doubt_gain: float = 0.4
    # Wall that has rested may have been reached since: it starts with this share of the mean squared envelope.
    spreading: float = 0.002
    # The envelope to start from, where the last frame gives none, and the rounds that it then takes.
    first_envelope: float = 0.05
    first_rounds: int = 5
    rounds: int = 2
    # A sway that could take the place of a contraction would do so, and the envelope would never find the resting wall.
    largest_sway: float = 0.002


CONTRACTION = ContractionSettings()


class Round(NamedTuple):
    fit: FieldFit
    envelope_m2: np.ndarray


def fit_contraction(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    axes_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    depth_m: float,
    known: tuple[np.ndarray, np.ndarray] | None,
    course: Course | None = None,
    wanted_cost: float = np.inf,
) -> tuple[FieldFit, np.ndarray, float]:
    """The fit, the squared envelope (n,), and the cost of a narrow ring. If that is more than is wanted, a broad one
    is tried too.

    `known` is what `SeenWall.around` gives for these patches.
    """
    c = CONTRACTION
    nearness, normals = _neighbourhoods(points_m, axes_m, c.neighbourhood * depth_m, c.envelope_reach * depth_m)
    normals, sizes_m = unit(normals), sizes_between(0.0, c.largest_sway * depth_m, depth_m)

    def refined(process: Field, pose: Pose, chi2: np.ndarray, moves_m: np.ndarray, squares: np.ndarray) -> Round:
        along = process.along * np.sqrt(squares)
        free, lefts = c.sideways * along[: c.knots[1]], (squares * process.left, squares * process.left_along)
        field = Field(process.sized, lefts[0], free, along, lefts[1], normals, moves_m)
        fit = fit_field(matrix, pose, points_m, matches, chi2, field, sizes_m, course)
        squares = np.square(np.maximum(fit.along_m, 0.0)) + c.doubt_gain * fit.along_variances
        squares += np.square(fit.moves_m - fit.along_m[:, None] * normals).sum(axis=1)
        return Round(fit, (nearness @ squares.astype(np.float32)).astype(float) + 1e-12)

    def after(last: Round, process: Field) -> Round:
        return refined(process, last.fit.camera_T_world, last.fit.chi2, last.fit.moves_m, last.envelope_m2)

    narrow = _process(points_m, c.local_reaches[0] * depth_m, depth_m)
    moves_m = known[0][:, 0].astype(float) if known else np.zeros((len(chi2), 3))
    squares = (
        known[1] + c.spreading * known[1].mean() if known else np.full(len(chi2), (c.first_envelope * depth_m) ** 2)
    )
    best = refined(narrow, start, chi2, moves_m, squares)
    for _ in range((c.rounds if known else c.first_rounds) - 1):
        best = after(best, narrow)
    if (narrow_cost := best.fit.cost) > wanted_cost:
        broad = after(best, _process(points_m, c.local_reaches[1] * depth_m, depth_m))
        best = min(best, broad, key=lambda each: each.fit.cost)
    return with_unseen(best.fit, depth_m), best.envelope_m2, narrow_cost


def _process(points_m: np.ndarray, reach_m: float, depth_m: float) -> Field:
    """For an envelope of 1, and without its sideways rows and its directions."""
    c, (inwards, sideways, swaying) = CONTRACTION, CONTRACTION.knots
    basis, left = knot_basis(points_m, reach_m, NONRIGID.broad_reach * depth_m, c.broad_variance, inwards)
    basis, left = basis / (1 + c.broad_variance) ** 0.5, left / (1 + c.broad_variance)
    left_sideways = c.sideways**2 * (left + np.square(basis[sideways:]).sum(axis=0)) + c.roughness[1] ** 2
    sway = (1 + NONRIGID.broad_variance) ** 0.5 * basis[:swaying]
    return Field(sway, left_sideways, NO_ROWS, basis, left + c.roughness[0] ** 2, NO_ROWS, NO_ROWS)


@kernel
def _neighbourhoods(
    points_m: np.ndarray, axes_m: np.ndarray, reach_m: float, near_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (n, n) up to `near_m`, whose rows sum to 1, and sums (n, 3) of the inward normals up to `reach_m`."""
    (x, y, z), f32, count = points_m.T.copy(), np.float32, len(points_m)
    nearness, reaching = np.empty((count, count), f32), np.empty((count, count), f32)
    normals, near, far = np.empty((count, 3), f32), f32(near_m**-2), f32(reach_m**-2)
    for k in range(count):
        row, total, (a, b, c), (d, e, f) = nearness[k], f32(0), axes_m[k, 0], axes_m[k, 1]
        for n in range(count):
            apart = (x[n] - x[k]) ** 2 + (y[n] - y[k]) ** 2 + (z[n] - z[k]) ** 2
            row[n] = max(f32(1) - near * apart, f32(0)) ** 3
            reaching[k, n] = max(f32(1) - far * apart, f32(0)) ** 3
            total += row[n]
        for n in range(count):
            row[n] /= total
        u, v, w = c * e - b * f, a * f - c * d, b * d - a * e
        length = np.sqrt(u * u + v * v + w * w)
        normals[k, 0], normals[k, 1], normals[k, 2] = u / length, v / length, w / length
    return nearness, (reaching @ normals).astype(np.float64)
