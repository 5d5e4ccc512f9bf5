"""Chooses how one frame's matches are explained: by a wall that sways as a whole, or by one that contracts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.tracking.contraction import fit_contraction
from capsule_pose_ros.tracking.field_fit import FieldFit
from capsule_pose_ros.tracking.forecast import Basis, Forecast
from capsule_pose_ros.tracking.nonrigid import FOLLOWING, GLANCE, THOROUGH, fit_nonrigid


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
    # A contraction gives the pose from this lead on. On a wall that is bent as a whole, 1 view in 100 has as much.
    telling_lead: float = 15.0
    # Some close views of a deep contraction have less. Once the wall is known to contract, they serve down to this
    # lead, and their covariance grows by its own size for each such step below zero.
    least_lead: float = -250.0
    doubling_lead: float = 25.0
    # Wall rests where its envelope spans under this angle. It takes so many matches there to tell of the camera.
    resting_rad: float = 0.005
    min_resting: int = 20
    # With fewer, the pose rests on the normals alone, and its covariance is multiplied by this. With more, that falls
    # towards 1, since a few patches may only seem to rest.
    moving_doubt: float = 3.0
    # Such a view may be better explained by a sway. It takes on that fit's covariance, all of it this far below zero.
    swaying_lead: float = 200.0
    # A contraction has begun once its envelope is this share of the depth, as a root mean square.
    begun_share: float = 0.005
    # Before that, a displacement that grows by this factor in one frame is not a contraction's.
    sudden_growth: float = 3.0


WALL_FIT = WallFitSettings()


class Found(NamedTuple):
    """The matches of those rows of the map, a rigid pose for them, and their squared Mahalanobis distances from it."""

    camera_T_world: Pose
    chi2: np.ndarray
    rows: np.ndarray
    points_m: np.ndarray
    matches: np.ndarray


class WallFit(NamedTuple):
    """Of the matches that are `agreeing` with the `fit`, those that are `bearing` lie on wall that is as it was mapped.

    The wall seems to have moved by `moved_m`, and that part by `displacement_m`. `lead` is by how much less a
    contraction costs than a sway, and `envelope_m2` is that contraction's, squared.
    """

    fit: FieldFit
    agreeing: np.ndarray
    bearing: np.ndarray
    moved_m: float
    displacement_m: float
    basis: Basis = Basis.WHOLE
    lead: float = 0.0
    envelope_m2: np.ndarray | None = None


def is_soft(displacement_m: float, depth_m: float) -> bool:
    return displacement_m > WALL_FIT.soft_share * depth_m


def fit_plain(matrix: np.ndarray, found: Found, depth_m: float, forecast: Forecast) -> WallFit:
    """For a wall that seems rigid."""
    pose, chi2, _, points_m, matches = found
    return _as_whole(fit_nonrigid(matrix, pose, points_m, matches, chi2, depth_m, forecast.moved_m, GLANCE))


def fit_hard(
    matrix: np.ndarray, found: Found, axes_m: np.ndarray, depth_m: float, forecast: Forecast, support: float
) -> WallFit:
    """For a view that is faint, or a wall that may have moved. Widens the matches of a faint view in place.

    `axes_m` are those of all the map's patches. `support` is that of all the matches, whether they agree or not.
    """
    start, chi2, rows, points_m, matches = found
    shortfall = max(WALL_FIT.clear_correlation / np.square(matches["correlation"]).mean(), 1.0)
    for name in ("xx", "xy", "yy"):
        matches[name] /= shortfall**2
    faintness = max(shortfall, WALL_FIT.clear_support / support) ** WALL_FIT.faintness_power - 1
    mimicked_m = faintness * WALL_FIT.soft_share * depth_m

    def net(fit: WallFit) -> WallFit:
        moved_m = max(fit.moved_m**2 - mimicked_m**2, 0.0) ** 0.5
        return fit._replace(moved_m=moved_m, displacement_m=moved_m)

    if not forecast.wall and not is_soft((plain := net(fit_plain(matrix, found, depth_m, forecast))).moved_m, depth_m):
        return plain
    # A match that the rigid fit has cast out may just have moved.
    chi2, effort = np.minimum(chi2, WALL_FIT.agreeing_chi2), FOLLOWING if forecast.wall else THOROUGH
    whole = net(_as_whole(fit_nonrigid(matrix, start, points_m, matches, chi2, depth_m, forecast.moved_m, effort)))
    if forecast.is_young or not is_soft(whole.moved_m, depth_m):
        return whole
    axes_m = axes_m.take(rows, axis=0)
    known = forecast.wall and forecast.wall.around(start, points_m, axes_m)
    # A sway would get a broader ring in every frame, and is not to pass for one.
    wanted_cost = whole.fit.cost - WALL_FIT.telling_lead if forecast.course or forecast.contracts else np.inf
    given = matrix, start, points_m, axes_m, matches, chi2, depth_m
    fit, envelope_m2, narrow_cost = fit_contraction(*given, known, forecast.course, wanted_cost)
    whole = whole._replace(lead=whole.fit.cost - fit.cost, envelope_m2=envelope_m2)
    # No contraction fills the view within a frame. A torn picture does.
    is_sudden = forecast.wall and forecast.wall.envelope_m2.mean() < (WALL_FIT.begun_share * depth_m) ** 2
    is_sudden = is_sudden and whole.moved_m > WALL_FIT.sudden_growth * forecast.moved_m
    if whole.lead < (WALL_FIT.least_lead if forecast.contracts and not is_sudden else WALL_FIT.telling_lead):
        return whole
    agreeing = fit.chi2 < WALL_FIT.agreeing_chi2
    rest = agreeing & (envelope_m2 < np.square(WALL_FIT.resting_rad * start.apply(points_m)[:, 2]))
    basis, bearing = (Basis.RESTING, rest) if rest.sum() >= WALL_FIT.min_resting else (Basis.MOVING, agreeing)
    if is_sudden and basis is Basis.MOVING:
        return whole
    displacement_m = fit.size_m if basis is Basis.RESTING else whole.moved_m
    doubt = 1 + (WALL_FIT.moving_doubt - 1) * (WALL_FIT.min_resting / max(rest.sum(), WALL_FIT.min_resting)) ** 2
    # A broad ring fits as well from a pose that is far off, so with no resting wall, only the narrow one counts.
    shortfall = max(-whole.lead if basis is Basis.RESTING else narrow_cost - whole.fit.cost, 0.0)
    fit.covariance[:] *= doubt * (1 + shortfall / WALL_FIT.doubling_lead)
    if basis is Basis.MOVING:
        fit.covariance[:] += min(shortfall / WALL_FIT.swaying_lead, 1.0) * whole.fit.covariance
    return whole._replace(fit=fit, agreeing=agreeing, bearing=bearing, displacement_m=displacement_m, basis=basis)


def _as_whole(fit: FieldFit) -> WallFit:
    agreeing = fit.chi2 < WALL_FIT.agreeing_chi2
    return WallFit(fit, agreeing, agreeing, fit.size_m, fit.size_m)
