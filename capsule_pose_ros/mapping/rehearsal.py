"""Calls every kernel of live mapping once, so that none is compiled while frames wait for the interpreter."""

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.mapping.growing_map import NO_MATCHES, NO_ROWS, GrowingMap, Shot
from capsule_pose_ros.mapping.incremental import IncrementalMapper
from capsule_pose_ros.mapping.young_index import YoungIndex
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays

VIEW = CameraModel(128, 128, 64.0, 64.0, 64.0, 64.0)


def rehearse() -> None:
    """On a flat wall of noise, 1 m away, that slides by four pixels a frame."""
    wall = cv2.resize(np.random.default_rng(0).integers(60, 200, (40, 48), np.uint8), (192, 160))
    pyramids = [build_pyramid(cv2.cvtColor(wall[:128, 4 * n :][:, :128], cv2.COLOR_GRAY2BGR)) for n in range(4)]
    mapper = IncrementalMapper(GrowingMap(VIEW))
    mapper.start(Shot(0, pyramids[0]), pixel_rays(VIEW, 32 * pixel_grid(5, 5)).reshape(-1, 3))
    for n in range(1, 4):
        mapper.add_keyframe(Shot(n, pyramids[n]), Pose(np.eye(3), np.array([-4 * n / VIEW.fx, 0.0, 0.0])))
    mapper.adjust_all()
    mapper.relocalize(pyramids[0], [Pose.identity()])
    mapper.relocalize(pyramids[0], [])
    YoungIndex(mapper.map.patches, VIEW, np.zeros(0), np.zeros(0)).widen(NO_MATCHES, NO_ROWS, Pose.identity())
