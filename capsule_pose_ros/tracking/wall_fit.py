"""Chooses how one frame's matches are explained: by a wall that sways as a whole, or by one that partly rests."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.forecast import Basis, Forecast, SeenWall
from capsule_pose_ros.tracking.nonrigid import FOLLOWING, GLANCE, THOROUGH, NonRigidFit, fit_nonrigid
from capsule_pose_ros.tracking.resting import fit_resting
from capsule_pose_ros.vision.resection import resect


@dataclass(frozen=True)
class WallFitSettings:
    # A match agrees with a fit within this squared Mahalanobis distance. It is lax, since the map has errors too.
    agreeing_chi2: float = 20.0
    # A wall that is displaced by more than this share of the depth counts as soft.
    soft_share: float = 0.002
    # The matches of a clear view have this mean squared correlation. Those of a fainter one are further off than they
    # say, by the shortfall, and mimic a displacement that grows with this power of it. So do those of a view that is
    # short of this support.
    clear_correlation: float = 0.7
    clear_support: float = 0.55
    faintness_power: int = 4
    # Some small part of any smooth bend fits a pose. So the resting wall needs this many matches, and this share.
    min_resting: int = 20
    resting_share: float = 0.18
    # It was chosen for fitting well. So its displacement is the largest whose log likelihood, doubled, is this near to
    # the best, and that must be under this share of the whole wall's.
    resting_doubt: float = 1.5
    stiller: float = 0.125
    # A pose is carried on from the last frame by so many matches or more.
    min_carrying: int = 25


WALL_FIT = WallFitSettings()
CARRYING_SLACKS_PX = np.array([1.0, 0.5, 0.25])


class Found(NamedTuple):
    """The matches of those rows of the map, a rigid pose for them, and their squared Mahalanobis distances from it."""

    camera_T_world: Pose
    chi2: np.ndarray
    rows: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray


class WallFit(NamedTuple):
    """`covariance` is that of a pose step. Of the matches that are `agreeing`, those that are `bearing` give the pose.

    The wall seems to have moved by `moved_m`, and the part that bears the pose by `displacement_m`.
    """

    camera_T_world: Pose
    covariance: np.ndarray
    agreeing: np.ndarray
    bearing: np.ndarray
    moved_m: float
    displacement_m: float
    basis: Basis = Basis.WHOLE


def is_soft(displacement_m: float, depth_m: float) -> bool:
    return displacement_m > WALL_FIT.soft_share * depth_m


def fit_plain(matrix: np.ndarray, found: Found, depth_m: float, forecast: Forecast) -> WallFit:
    """For a wall that seems rigid."""
    pose, chi2, _, points_m, matches = found
    return _as_whole(fit_nonrigid(matrix, pose, points_m, matches, chi2, depth_m, forecast.moved_m, GLANCE))


def fit_hard(matrix: np.ndarray, found: Found, depth_m: float, forecast: Forecast, support: float) -> WallFit:
    """For a view that is faint, or a wall that may have moved. Widens the matches of a faint view in place.

    `support` is that of all the matches, whether they agree or not.
    """
    shortfall = max(WALL_FIT.clear_correlation / np.square(found.matches["correlation"]).mean(), 1.0)
    for name in ("xx", "xy", "yy"):
        found.matches[name] /= shortfall**2
    mimicked_m = (
        (max(shortfall, WALL_FIT.clear_support / support) ** WALL_FIT.faintness_power - 1)
        * WALL_FIT.soft_share
        * depth_m
    )

    def net(fit: WallFit) -> WallFit:
        moved_m, displacement_m = (max(m**2 - mimicked_m**2, 0.0) ** 0.5 for m in (fit.moved_m, fit.displacement_m))
        return fit._replace(moved_m=moved_m, displacement_m=displacement_m)

    if not forecast.wall and not is_soft((plain := net(fit_plain(matrix, found, depth_m, forecast))).moved_m, depth_m):
        return plain
    return net(_fit_moving(matrix, found, depth_m, forecast))


def _fit_moving(matrix: np.ndarray, found: Found, depth_m: float, forecast: Forecast) -> WallFit:
    """Of the whole wall, its resting part, and the last frame's pose carried on, whichever is surest."""
    start, _, _, points_m, matches = found
    resting = fit_resting(matrix, start, points_m, matches, is_near=forecast.basis is Basis.RESTING)
    effort = FOLLOWING if forecast.wall else THOROUGH
    whole = _as_whole(fit_nonrigid(matrix, start, points_m, matches, resting.chi2, depth_m, forecast.moved_m, effort))
    like_neighbours = resting.chi2 < WALL_FIT.agreeing_chi2
    moving = whole._replace(agreeing=like_neighbours)
    fits, rest = [whole], resting.rest & like_neighbours
    if np.count_nonzero(rest) >= max(WALL_FIT.min_resting, WALL_FIT.resting_share * len(rest)):
        pose, chi2, doubt = resting.camera_T_world, resting.chi2[rest], WALL_FIT.resting_doubt
        part = fit_nonrigid(matrix, pose, points_m[rest], matches.compress(rest), chi2, depth_m, 0.0, GLANCE, doubt)
        if part.size_m < WALL_FIT.stiller * whole.moved_m:
            fits.append(
                moving._replace(
                    camera_T_world=part.camera_T_world,
                    covariance=part.covariance,
                    bearing=rest,
                    displacement_m=part.size_m,
                    basis=Basis.RESTING,
                )
            )
    if forecast.carried is not None and forecast.wall and (carried := _carried(matrix, found, forecast.wall, depth_m)):
        fits.append(
            moving._replace(
                camera_T_world=carried, covariance=forecast.carried, bearing=like_neighbours, basis=Basis.CARRIED
            )
        )
    units = np.repeat([depth_m, 1.0], 3) ** -2
    return min(fits, key=lambda fit: fit.covariance.diagonal() @ units)


def _as_whole(fit: NonRigidFit) -> WallFit:
    agreeing = fit.chi2 < WALL_FIT.agreeing_chi2
    return WallFit(fit.camera_T_world, fit.covariance, agreeing, agreeing, fit.size_m, fit.size_m)


def _carried(matrix: np.ndarray, found: Found, wall: SeenWall, depth_m: float) -> Pose | None:
    """The pose against the wall as the last frame saw it."""
    _, now, before = np.intersect1d(found.rows, wall.rows, assume_unique=True, return_indices=True)
    if len(now) < WALL_FIT.min_carrying:
        return None
    seen_m, strides = (wall.points_m + wall.moves_m)[before], np.repeat([depth_m, 1.0], 3)
    return resect(matrix, found.camera_T_world, seen_m, found.matches[now], CARRYING_SLACKS_PX, strides).camera_T_world
