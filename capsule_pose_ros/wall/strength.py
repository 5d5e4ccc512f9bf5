"""How well the map serves a camera that looks at each part of the wall."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy.spatial import KDTree

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.vision.patches import VISIBILITY, Patches
from capsule_pose_ros.vision.pyramid import LEVELS
from capsule_pose_ros.wall.surface import Surface, sum_rows
from capsule_pose_ros.wall.surfels import texel_sizes_m


class Grade(Enum):
    """The values say what to record next."""

    STRONG = ""
    ONE_SIDED = "It has too few landmarks for some directions. Look at it head-on and from the other sides."
    FROM_AFAR = "It has too few landmarks for a close view. Pass closer to it."
    SPARSE = "It has few landmarks. Move sideways in front of it, slowly, with a clean lens and no glare."


@dataclass(frozen=True)
class StrengthSettings:
    # The wall is graded at spots this far apart, by the landmarks within this radius, both as shares of the depth.
    spacing_share: float = 1 / 8
    radius_share: float = 1 / 4
    # Each spot is looked at head-on, and from four sides at this angle.
    tilt_rad: float = float(np.radians(35.0))
    # It is looked at from these shares of the depth.
    usual_share: float = 1.0
    close_share: float = 0.5
    # A frame that is full of such wall should hold landmarks whose qualities add up to this.
    min_quality: float = 40.0


STRENGTH = StrengthSettings()


def grade_wall(surface: Surface, patches: Patches, view: CameraModel) -> np.ndarray:
    """A `Grade` for each vertex, for frames of the pinhole `view`."""
    usual, close = frame_qualities(surface, patches, view) >= STRENGTH.min_quality
    most = usual.shape[1] - 1
    conditions = [~usual.any(axis=1), usual.sum(axis=1) < most, close.sum(axis=1) < most / 2]
    return np.select(
        conditions,
        [np.array(each) for each in (Grade.SPARSE, Grade.ONE_SIDED, Grade.FROM_AFAR)],
        np.array(Grade.STRONG),
    )


def frame_qualities(surface: Surface, patches: Patches, view: CameraModel) -> np.ndarray:
    """(2 distances, vertices, 5 directions): the summed quality of the landmarks in a frame full of such wall."""
    cells = np.floor(surface.vertices_m / (STRENGTH.spacing_share * surface.depth_m)).astype(np.int64)
    cells -= cells.min(axis=0)
    _, first, groups = np.unique(np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1), True, True)
    spots, radius_m = KDTree(surface.vertices_m[first]), STRENGTH.radius_share * surface.depth_m
    pairs = spots.sparse_distance_matrix(spots, radius_m, output_type="ndarray")
    vectors_m2 = sum_rows(groups, surface.area_vectors_m2, len(first))
    sights = _sights(-unit(sum_rows(pairs["i"], vectors_m2[pairs["j"]], len(first))))

    pairs = spots.sparse_distance_matrix(KDTree(patches.points_m), radius_m, output_type="ndarray")
    spot, landmark = pairs["i"], pairs["j"]
    facing = [(each[spot] * patches.sights[landmark]).sum(axis=1) > VISIBILITY.min_view_cosine for each in sights]
    qualities = []
    for distance_m in np.multiply((STRENGTH.usual_share, STRENGTH.close_share), surface.depth_m):
        scales = view.fx * texel_sizes_m(patches) / distance_m / VISIBILITY.min_texel_px
        usable = (patches.qualities * (scales >= 1) * (scales < 2**LEVELS))[landmark]
        discs_in_frame = view.width * view.height * (distance_m / view.fx) ** 2 / (np.pi * radius_m**2)
        qualities.append([discs_in_frame * np.bincount(spot, usable * each, len(first)) for each in facing])
    return np.transpose(qualities, (0, 2, 1))[:, spots.query(surface.vertices_m)[1]]


def _sights(head_on: np.ndarray) -> np.ndarray:
    """(5, n, 3) unit lines of sight."""
    across = unit(np.cross(head_on, np.eye(3)[np.abs(head_on).argmin(axis=1)]))
    sides = np.array([0 * across, across, -across, np.cross(head_on, across), np.cross(across, head_on)])
    return unit(head_on + np.tan(STRENGTH.tilt_rad) * sides).astype(np.float32)
