"""Fits a smooth displacement of the wall along with the pose.

Most of a slow bulge looks just like a move of the camera, so a rigid fit is wrong and sure of itself. Here the
displacement is a Gaussian process. The part of it that no pose explains gives its size, and that size gives the pose's
true uncertainty. On a rigid wall the size comes out near zero, and stands for the error of the map itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.field_fit import NO_ROWS, Field, FieldFit, fit_field, knot_basis

# The local part's deviations that are weighed against each other, in shares of the usual depth.
SIZES = np.geomspace(1e-4, 0.1, 31)


class NonRigidSettings(NamedTuple):
    """The Gaussian process of the wall's displacement, which has a local and a broad part."""

    # Reaches are shares of the scene's usual depth. They and the variance were set on held-back frames, with the map
    # bent by waves of 4 to 16 cm.
    local_reach: float = 0.55
    broad_reach: float = 1.4
    broad_variance: float = 2.0
    # What moves or turns the whole view at once leaves no trace in it. It is taken to be this many times the local
    # part.
    unseen_sizes: float = 1.4
    # Along the rays of a frame, its fit may leave the wall off by this many times the local part.
    depth_sizes: float = 1.5
    # A wall that is strained evenly also has a local part, of this share of what the strain moves over one depth.
    uneven_share: float = 0.1


NONRIGID = NonRigidSettings()


@dataclass(frozen=True)
class Effort:
    """The displacement is carried by `knots` of the matched points, and the matches are reweighted `rounds` times."""

    knots: int
    rounds: int


GLANCE = Effort(8, 1)
THOROUGH = Effort(24, 2)
# The last frame has told the size already.
FOLLOWING = Effort(20, 1)
COMPARING = Effort(12, 1)


def fit_nonrigid(
    matrix: np.ndarray,
    start: Pose,
    points_m: np.ndarray,
    matches: np.ndarray,
    chi2: np.ndarray,
    depth_m: float,
    least_size_m: float,
    effort: Effort,
) -> FieldFit:
    """`start` is the rigid fit's camera_T_world, and its `chi2` gives the matches their first weights."""
    basis, left = _basis(points_m, depth_m, effort.knots)
    size_m, sizes_m = least_size_m, sizes_between(least_size_m, depth_m, depth_m)
    for _ in range(effort.rounds):
        fit = fit_field(matrix, start, points_m, matches, chi2, Field.swaying(basis, size_m**2 * left), sizes_m)
        size_m, chi2 = fit.size_m, fit.chi2
    return with_unseen(fit, depth_m)


def fit_change(
    matrix: np.ndarray,
    start: Pose,
    seen_m: np.ndarray,
    matches: np.ndarray,
    rays: np.ndarray,
    size_m: float,
    depth_m: float,
) -> tuple[float, float]:
    """The size of the wall's move since it was `seen_m` along those unit `rays`, displaced from the map by `size_m`.

    Also gives by how much less that move costs than none. From another side, the error along the rays shows too.
    """
    basis, left = _basis(seen_m, depth_m, COMPARING.knots)
    doubt_m, zeros, sizes_m = NONRIGID.depth_sizes * size_m, np.zeros(len(left)), SIZES * depth_m
    field = Field(basis[: GLANCE.knots], zeros, NO_ROWS, doubt_m * basis, doubt_m**2 * left, rays, NO_ROWS)
    first = fit_field(matrix, start, seen_m, matches, zeros, field, sizes_m[:1])
    given = matrix, first.camera_T_world, seen_m, matches, first.chi2, field
    still, moved = fit_field(*given, sizes_m[:1]), fit_field(*given, sizes_m)
    return moved.size_m, still.cost - moved.cost


def fit_strain(
    matrix: np.ndarray, start: Pose, points_m: np.ndarray, matches: np.ndarray, depth_m: float
) -> tuple[float, float]:
    """The size of an even strain of all the wall in view, and by how much less that costs than a sway."""
    (basis, _), zeros, sizes_m = _basis(points_m, depth_m, GLANCE.knots), np.zeros(len(matches)), SIZES * depth_m
    even = np.vstack([(points_m - points_m[0]).T / depth_m, NONRIGID.uneven_share * basis])
    chi2 = fit_field(matrix, start, points_m, matches, zeros, Field.swaying(basis, zeros), sizes_m).chi2
    swaying, strained = (
        fit_field(matrix, start, points_m, matches, chi2, Field.swaying(each, zeros), sizes_m) for each in (basis, even)
    )
    return strained.size_m / depth_m, swaying.cost - strained.cost


def _basis(points_m: np.ndarray, depth_m: float, knots: int) -> tuple[np.ndarray, np.ndarray]:
    reaches_m = NONRIGID.local_reach * depth_m, NONRIGID.broad_reach * depth_m
    return knot_basis(points_m, *reaches_m, NONRIGID.broad_variance, knots)


def sizes_between(least_m: float, most_m: float, depth_m: float) -> np.ndarray:
    sizes_m = SIZES * depth_m
    first, last = sizes_m.searchsorted((least_m, most_m), "right")
    return np.maximum(sizes_m[max(first - 1, 0) : max(first, last)], least_m)


def with_unseen(fit: FieldFit, depth_m: float) -> FieldFit:
    """Widens the covariance, in place, for the wall that moves as one piece."""
    variance = (NONRIGID.unseen_sizes * fit.size_m) ** 2
    fit.covariance.flat[::7] += 3 * [variance] + 3 * [variance / depth_m**2]
    return fit
