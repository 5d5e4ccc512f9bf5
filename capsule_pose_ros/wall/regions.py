"""Connected parts of the wall, to name in a report."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.wall.surface import Surface

# A region narrower than this share of the depth is the back of one fold: 6 mm in a stomach.
MIN_WIDTH_SHARE = 0.2
MAX_REGIONS = 6


@dataclass(frozen=True, eq=False)
class Region:
    """`centre_m` is its vertex nearest to its centroid, and `normal` the wall's direction around that."""

    area_m2: float
    centre_m: np.ndarray
    normal: np.ndarray


def largest_regions(surface: Surface, marked: np.ndarray) -> list[Region]:
    """Those that the mask `marked` forms on the surface, largest first."""
    part = surface.select(marked)
    pieces, width_m = part.pieces(), MIN_WIDTH_SHARE * surface.depth_m
    areas_m2, regions = np.bincount(pieces, part.areas_m2), []
    for piece in np.argsort(-areas_m2)[: min(MAX_REGIONS, int(np.sum(areas_m2 > width_m**2)))]:
        points_m, vectors_m2 = part.vertices_m[pieces == piece], part.area_vectors_m2[pieces == piece]
        centre_m = points_m[np.linalg.norm(points_m - points_m.mean(axis=0), axis=1).argmin()].astype(float)
        around = np.linalg.norm(points_m - centre_m, axis=1) < width_m
        regions.append(Region(float(areas_m2[piece]), centre_m, unit(vectors_m2[around].sum(axis=0))))
    return regions
