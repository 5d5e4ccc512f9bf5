"""Finds out whether a mapped wall has taken a new shape, and moves the whole map to it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.reconstruction import Inheritance, Reconstruction
from capsule_pose_ros.mapping.anchoring import Similarity
from capsule_pose_ros.mapping.bundle import adjust
from capsule_pose_ros.mapping.mapper import observe
from capsule_pose_ros.mapping.settings import RESEATING, ROUNDS
from capsule_pose_ros.mapping.thinning import thinned
from capsule_pose_ros.vision.resection import OUTLIERS


class Shape(NamedTuple):
    """Where the keyframes alone put some landmarks. `chi2` is their usual misfit then."""

    ids: np.ndarray
    points_m: np.ndarray
    chi2: float
    depth_m: float


def has_new_shape(seen: Reconstruction) -> bool:
    """Whether the keyframes put the landmarks well off their places, and then fit far better."""
    part = _often_seen(seen)
    if not (shape := _shape(part, fixed=0)):
        return False
    shift_m = np.median(np.linalg.norm(shape.points_m - part.map.points_m[part.map.rows_of(shape.ids)], axis=1))
    chi2 = np.median(adjust(part, RESEATING.slacks_px, held=part.inherited).chi2)
    return bool(shift_m > RESEATING.least_change * shape.depth_m and chi2 > RESEATING.min_gain * shape.chi2)


def followed(seen: Reconstruction, fresh: Reconstruction, pyramids: np.ndarray) -> Map:
    """The landmarks of `seen` whose places are known on the wall that `fresh` has mapped.

    `seen` has some of its keyframes, at their exact poses. Each guess of the new shape lets them all find more.
    """
    old = seen.map
    for radius in (*RESEATING.search_radii, None):
        if not (shape := _shape(_often_seen(seen), fixed=len(seen.keyframes) - 1)):
            return old.select(np.zeros(len(old), bool))
        moved = _warped(old, shape, RESEATING.first_doubt if radius else RESEATING.final_doubt)
        if radius:
            guessed = replace(fresh, map=moved, priors=(), inheritance=seen.inheritance)
            seen = replace(guessed, observations=observe(guessed, pyramids, radius)[0])
    return moved.updated(qualities=RESEATING.kept_quality * moved.patches.qualities)


def joined(old: Map, fresh: Reconstruction) -> Reconstruction:
    """With the `old` landmarks, which keep their ids, as far as the cap allows."""
    landmarks, seen = old.extended(fresh.map.patches), fresh.observations
    both = replace(fresh, map=landmarks, observations=seen._replace(landmarks=seen.landmarks + len(old)))
    return both.with_landmarks(thinned(landmarks.patches, landmarks.patches.qualities, ROUNDS.max_landmarks))


def _shape(part: Reconstruction, fixed: int) -> Shape | None:
    """None if too few landmarks are seen with parallax."""
    if len(part.map) < RESEATING.min_landmarks:
        return None
    loose = Inheritance(part.inheritance.next_id, RESEATING.free_texels, RESEATING.free_texels)
    result, owners = adjust(replace(part, inheritance=loose), RESEATING.slacks_px, fixed), part.observations.landmarks
    fitting = np.bincount(owners, result.chi2 < OUTLIERS.inlier_chi2) / np.bincount(owners)
    found, sure = result.reconstruction, result.depth_sigmas < RESEATING.max_depth_sigma
    sure &= fitting >= RESEATING.min_fitting_share
    shape = Shape(found.map.ids[sure], found.map.points_m[sure], float(np.median(result.chi2)), found.depth_m)
    return shape if sure.sum() >= RESEATING.min_landmarks else None


def _warped(old: Map, shape: Shape, max_doubt: float) -> Map:
    """Moved as a whole, and then by a Gaussian process. Landmarks in more doubt, as a share of the depth, go."""
    some = np.random.default_rng(0).permutation(len(shape.ids))[: RESEATING.knots]
    rows, after_m = old.rows_of(shape.ids[some]), shape.points_m[some].astype(float)
    before_m = old.points_m[rows].astype(float)
    turn = Rotation.align_vectors(after_m - after_m.mean(axis=0), before_m - before_m.mean(axis=0))[0].as_matrix()
    old = Similarity(Pose(turn, after_m.mean(axis=0) - turn @ before_m.mean(axis=0)), 1.0).landmarks(old)
    field = _Field.fitted(old.points_m[rows], after_m - old.points_m[rows], shape.depth_m)
    misses_m = np.linalg.norm(field.weights, axis=1) / field.inverse.diagonal()
    rows, after_m = (each[misses_m < RESEATING.outlier_misses * np.median(misses_m)] for each in (rows, after_m))
    field = _Field.fitted(old.points_m[rows], after_m - old.points_m[rows], shape.depth_m)

    sure = old.select(field.doubts_m(old.points_m) < max_doubt * shape.depth_m)
    points_m, (across_m, down_m) = sure.points_m.astype(float), sure.patches.axes_m.transpose(1, 0, 2)
    moved_m, *ends_m = (field.moved(each) for each in (points_m, points_m + across_m, points_m + down_m))
    return sure.updated(points_m=moved_m, axes_m=np.stack(ends_m, axis=1) - moved_m[:, None])


def _often_seen(reconstruction: Reconstruction) -> Reconstruction:
    counts = np.bincount(reconstruction.observations.landmarks, minlength=len(reconstruction.map))
    return reconstruction.with_landmarks(counts >= ROUNDS.min_observations)


class _Field(NamedTuple):
    """A displacement of `size_m` on each axis, with a Matern covariance. `inverse` is that of the knots."""

    knots_m: np.ndarray
    width_m: float
    inverse: np.ndarray
    weights: np.ndarray
    size_m: float

    @staticmethod
    def fitted(knots_m: np.ndarray, shifts_m: np.ndarray, depth_m: float) -> "_Field":
        """With the width, the noise and the size that have the greatest marginal likelihood."""
        fields = []
        for width, ridge in itertools.product(RESEATING.widths, RESEATING.ridges):
            inverse = np.linalg.inv(_matern(knots_m, knots_m, width * depth_m) + ridge * np.eye(len(knots_m)))
            weights = inverse @ shifts_m
            fields.append(_Field(knots_m, width * depth_m, inverse, weights, np.sqrt((shifts_m * weights).mean())))
        return max(fields, key=lambda each: np.linalg.slogdet(each.inverse)[1] - 2 * len(knots_m) * np.log(each.size_m))

    def moved(self, points_m: np.ndarray) -> np.ndarray:
        return points_m + np.vstack([heights @ self.weights for heights in self._heights(points_m)])

    def doubts_m(self, points_m: np.ndarray) -> np.ndarray:
        known = np.concatenate([(heights @ self.inverse * heights).sum(axis=1) for heights in self._heights(points_m)])
        return self.size_m * np.sqrt((1 - known).clip(min=0))

    def _heights(self, points_m: np.ndarray) -> Iterator[np.ndarray]:
        """In batches, to bound the memory."""
        batches = np.array_split(points_m, len(points_m) // 2000 + 1)
        return (_matern(batch, self.knots_m, self.width_m) for batch in batches)


def _matern(points_m: np.ndarray, knots_m: np.ndarray, width_m: float) -> np.ndarray:
    apart = cdist(points_m, knots_m) * (5**0.5 / width_m)
    return (1 + apart + apart * apart / 3) * np.exp(-apart)
