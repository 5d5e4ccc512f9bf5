"""Finds a growing map's landmarks in a new keyframe."""

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.mapping.growing_map import GrowingMap, Shot
from capsule_pose_ros.mapping.growth_settings import GROWTH
from capsule_pose_ros.mapping.rigid_alignment import RigidAligner
from capsule_pose_ros.vision.matching import match_all, matches_at, pixels_of
from capsule_pose_ros.vision.pyramid import LEVELS


def expected(grown: GrowingMap, rows: np.ndarray, camera_T_world: Pose) -> np.ndarray:
    """Matches at the pixels and levels where a frame at that pose should show those landmarks."""
    points_m, view = camera_T_world.apply(grown.patches.points_m[rows]), grown.view
    matches = matches_at(view.project(points_m), 1.0)
    texels_px = np.linalg.norm(grown.patches.axes_m[rows], axis=2).min(axis=1) * view.fx / points_m[:, 2]
    matches["level"] = np.log2(texels_px).round().clip(0, LEVELS - 1)
    return matches


def search(grown: GrowingMap, aligner: RigidAligner, shot: Shot, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
    """The aligner's best landmarks for a keyframe at that camera_T_world, and the tries at them."""
    rows, rate = aligner.best(pose, GROWTH.cells_px), grown.rate_at(shot.stamp_ns, pose)
    shifts_px = grown.shutter.shifts_px(pose.apply(grown.patches.points_m[rows]), rate)
    matches = match_all(shot.pyramid, grown.patches, rows, grown.view.matrix, pose, GROWTH.radius, shifts_px)
    matches["x"], matches["y"] = (pixels_of(matches) + shifts_px).T
    return rows, matches


def observe(grown: GrowingMap, rows: np.ndarray, matches: np.ndarray) -> None:
    """Takes in the tries at those landmarks in the newest keyframe."""
    grown.records["tries"][rows] += matches["visible"]
    grown.add_observations(rows[matches["found"]], matches[matches["found"]])


def observe_right(grown: GrowingMap, pyramid: np.ndarray) -> None:
    """Adds the newest keyframe's landmarks that the right camera shows too."""
    rows = grown.seen.of_keyframe(len(grown) - 1).landmarks
    pose = (grown.poses.pose(-1) @ grown.cameras[1].first_T_camera).inverse()
    matches = match_all(pyramid, grown.patches, rows, grown.view.matrix, pose, GROWTH.right_radius)
    grown.add_observations(rows[matches["found"]], matches[matches["found"]], 1)
