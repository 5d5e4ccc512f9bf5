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
    # A landmark may lie off its neighbours' wall by this share of the depth, and this share of their spread.
    depth_share: float = 0.012
    spread_share: float = 0.2
    # Beyond so many times that allowance it is a stray. Nearer, it only counts for less.
    stray_allowances: float = 2.0
    # The wall is not smooth at the scale of a texel below this share of the depth, so smaller patches tell no more.
    finest_texel_share: float = 0.004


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


def weigh(surfels: Surfels, depth_m: float) -> tuple[np.ndarray, np.ndarray]:
    """How much each surfel says of where the wall is, which is 0 for a stray, and how far its neighbours spread.

    A stray is a glint, a speck or the outline of a fold that passed for a point of the wall.
    """
    points_m, normals = surfels.points_m, surfels.normals
    if len(points_m) <= STRAYS.neighbours:
        return np.zeros(len(points_m)), np.zeros(len(points_m))
    rows = KDTree(points_m, balanced_tree=False).query(points_m, STRAYS.neighbours + 1)[1][:, 1:]
    offsets_m = points_m[:, None] - points_m[rows]
    # Along the mean of two normals, two points of one sphere are level with each other: a fold's crest is no stray.
    heights_m = np.einsum("nkj,nkj->nk", offsets_m, unit(normals[:, None] + normals[rows]))
    sideways_m2 = np.einsum("nkj,nkj->nk", offsets_m, offsets_m) - heights_m**2
    spreads_m = np.sqrt(sideways_m2.mean(axis=1).clip(min=0))
    allowances_m = STRAYS.depth_share * depth_m + STRAYS.spread_share * spreads_m

    # The error of a landmark's place grows in step with its patch.
    precisions = surfels.qualities / (surfels.texels_m / depth_m + STRAYS.finest_texel_share) ** 2
    same_side = np.einsum("nj,nkj->nk", normals, normals[rows]).clip(min=0)
    weights = precisions
    for _ in range(2):
        votes = weights[rows] * same_side
        total = votes.sum(axis=1)
        misses = np.divide((votes * heights_m).sum(axis=1), total, np.full(len(total), np.inf), where=total > 0)
        weights = precisions * (1 - (misses / (STRAYS.stray_allowances * allowances_m)) ** 2).clip(min=0) ** 2
    return weights, spreads_m
