"""Landmarks as small oriented discs of wall, and which of them lie on the wall at all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.vision.patches import Patches


@dataclass(frozen=True)
class StraySettings:
    neighbours: int = 14
    # A stray lies off its neighbours' wall by more than this share of the depth, plus this share of their spread.
    depth_share: float = 0.024
    spread_share: float = 0.4
    # The weight of a patch's own tilt, where that of its neighbours' plane is about 1/2.
    own_tilt: float = 0.1
    # The wall is not smooth at the scale of a texel below this share of the depth, so smaller patches tell no more.
    finest_texel_share: float = 0.002


STRAYS = StraySettings()


class Surfels(NamedTuple):
    """Row by row, in the map's frame."""

    points_m: np.ndarray  # (n, 3)
    normals: np.ndarray  # (n, 3) unit, into the lumen
    texels_m: np.ndarray  # (n,) the side of one texel of the patch
    qualities: np.ndarray  # (n,) from 0 to 1
    colours_rgb: np.ndarray  # (n, 3) uint8

    @staticmethod
    def of(patches: Patches, colours_rgb: np.ndarray) -> Surfels:
        normals = unit(np.cross(patches.axes_m[:, 1], patches.axes_m[:, 0]))
        return Surfels(patches.points_m, normals, texel_sizes_m(patches), patches.qualities, colours_rgb)

    def select(self, rows: np.ndarray) -> Surfels:
        return Surfels(*(column[rows] for column in self))


def texel_sizes_m(patches: Patches) -> np.ndarray:
    return np.sqrt(np.linalg.norm(np.cross(patches.axes_m[:, 0], patches.axes_m[:, 1]), axis=1))


class Fitted(NamedTuple):
    """What its neighbours say of each surfel that is no stray."""

    surfels: Surfels  # with better normals
    weights: np.ndarray  # (n,) how much it says of where the wall is
    spreads_m: np.ndarray  # (n,) how far its neighbours lie
    curvatures: np.ndarray  # (n,) in 1/m, positive on the crest of a fold


def fit_neighbours(surfels: Surfels, depth_m: float) -> Fitted:
    """A stray is a glint, a speck or the outline of a fold that passed for a point of the wall.

    There must be more surfels than `STRAYS.neighbours`.
    """
    points_m, normals = surfels.points_m, surfels.normals
    rows = KDTree(points_m, balanced_tree=False).query(points_m, STRAYS.neighbours + 1)[1][:, 1:]
    offsets_m = points_m[:, None] - points_m[rows]
    squares_m2 = np.einsum("nkj,nkj->nk", offsets_m, offsets_m)
    # Along the mean of two normals, two points of one sphere are level with each other: a fold's crest is no stray.
    heights_m = np.einsum("nkj,nkj->nk", offsets_m, unit(normals[:, None] + normals[rows]))
    spreads_m = np.sqrt((squares_m2 - heights_m**2).mean(axis=1).clip(min=0))
    limits_m = STRAYS.depth_share * depth_m + STRAYS.spread_share * spreads_m

    # The error of a landmark's place grows in step with its patch.
    weights = precisions = surfels.qualities / (surfels.texels_m / depth_m + STRAYS.finest_texel_share) ** 2
    same_side = np.einsum("nj,nkj->nk", normals, normals[rows]).clip(min=0)
    for _ in range(2):
        votes = weights[rows] * same_side
        total = votes.sum(axis=1)
        misses_m = np.divide((votes * heights_m).sum(axis=1), total, np.full_like(total, np.inf), where=total > 0)
        weights = precisions * (1 - (misses_m / limits_m) ** 2).clip(min=0) ** 2

    # A patch's own tilt is poor where it was seen at a slant. It is drawn to the plane of its neighbours.
    votes = weights[rows] * same_side / (squares_m2 + (STRAYS.finest_texel_share * depth_m) ** 2)
    votes /= (votes * squares_m2).sum(axis=1, keepdims=True) + 1e-30
    scatter = (offsets_m * votes[..., None]).transpose(0, 2, 1) @ offsets_m
    normals = unit(np.linalg.solve(scatter + STRAYS.own_tilt * np.eye(3), normals[..., None])[..., 0])
    curvatures = np.einsum("nk,nkj,nkj->n", votes, offsets_m, normals[:, None] - normals[rows])
    kept = weights > 0
    return Fitted(surfels._replace(normals=normals).select(kept), weights[kept], spreads_m[kept], curvatures[kept])
