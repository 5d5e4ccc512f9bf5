"""The classical peers: local features on one triangulated map, with PnP or with the nearest image's pose.

They get our rectified view, light removal and glint mask: on plain frames, SIFT finds little but glints.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import poselib

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Fix, Reason
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.learning.frames import read_posed_frames
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.depth import DEPTH, wall_points
from capsule_pose_ros.mapping.mapper import start
from capsule_pose_ros.training.selection import as_keyframes, choose_frames, load_pyramids
from capsule_pose_ros.vision.corners import trackable
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, pixel_rays, poselib_camera, working_view

MAX_FRAMES = 8000
KEYFRAMES = 1200
# A keypoint takes its depth from the triangulated corners around it, and needs one this near.
MAX_ANCHOR_PX = 16.0
NEIGHBOURS = 6
# Matches closer together than this share of the wall's distance are one place seen twice, not rivals.
SAME_PLACE_SHARE = 0.1
MAX_ERROR_PX = 3.0
MAX_ITERATIONS = 2000
KD_TREES, HASH_TABLES = (
    {"algorithm": 1, "trees": 4},
    {"algorithm": 6, "table_number": 8, "key_size": 20, "multi_probe_level": 1},
)


@dataclass(frozen=True)
class Features:
    """Tuned on held-back stretches of training runs."""

    binary: bool
    count: int
    max_ratio: float
    min_inliers: int

    def extract(self, pyramid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels (n, 2) and descriptors."""
        image, mask = trackable(pyramid)
        if self.binary:
            detector = cv2.ORB.create(self.count, nlevels=5, edgeThreshold=12, patchSize=31, fastThreshold=7)
        else:
            detector = cv2.SIFT.create(
                self.count, contrastThreshold=0.02, edgeThreshold=15, enable_precise_upscale=True
            )
        keypoints, descriptors = detector.detectAndCompute(image, mask)
        if descriptors is None:
            return np.zeros((0, 2)), np.zeros((0, detector.descriptorSize()), np.uint8 if self.binary else np.float32)
        if not self.binary:
            descriptors = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-9))
        return np.array([keypoint.pt for keypoint in keypoints]), descriptors


ROOT_SIFT = Features(binary=False, count=300, max_ratio=0.9, min_inliers=12)
ORB = Features(binary=True, count=400, max_ratio=0.9, min_inliers=12)


class FeatureMap(NamedTuple):
    """A row a keypoint in `descriptors`, `points_m` and `keyframes`, which picks one of `poses` (camera_T_world)."""

    descriptors: np.ndarray
    points_m: np.ndarray
    keyframes: np.ndarray
    poses: np.ndarray
    depth_m: np.ndarray
    seconds: np.ndarray


def build_maps(runs: Sequence[Run], kinds: Sequence[Features]) -> list[FeatureMap]:
    """Triangulates once. Each map's `seconds` include that."""
    start_s = time.monotonic()
    frames, view = choose_frames(read_posed_frames(runs), MAX_FRAMES), working_view(runs[0].camera)
    pyramids = load_pyramids(frames, view)
    corners = start(view, as_keyframes(frames), pyramids)
    shared_s = time.monotonic() - start_s
    return [describe(corners, pyramids, kind, shared_s) for kind in kinds]


def describe(
    corners: Reconstruction, pyramids: np.ndarray, kind: Features, shared_s: float, chosen: Sequence[int] | None = None
) -> FeatureMap:
    start_s, view, poses, rows = time.monotonic(), corners.view, corners.keyframes.poses, []
    for keyframe in chosen or range(0, len(poses), max(round(len(poses) / KEYFRAMES), 1)):
        world_T_camera, anchors_m = poses.pose(keyframe), corners.points_in(keyframe)
        if len(anchors_m) < DEPTH.min_anchors:
            continue
        pixels, descriptors = kind.extract(pyramids[keyframe])
        anchors_px = view.project(world_T_camera.inverse().apply(anchors_m))
        near = np.linalg.norm(pixels[:, None] - anchors_px, axis=2).min(axis=1) < MAX_ANCHOR_PX
        points_m = wall_points(world_T_camera, anchors_m, pixel_rays(view, pixels[near]))
        rows.append((descriptors[near], points_m, np.full(len(points_m), keyframe)))
    descriptors, points_m, keyframes = map(np.concatenate, zip(*rows, strict=True))
    seconds = np.array(shared_s + time.monotonic() - start_s)
    return FeatureMap(
        descriptors,
        points_m.astype(np.float32),
        keyframes,
        poses.inverse().matrices,
        np.array(corners.depth_m),
        seconds,
    )


class FeatureSolver:
    """Matches each frame against the whole map. Without `pnp`, it gives the pose of the keyframe with most matches."""

    def __init__(self, kind: Features, feature_map: FeatureMap, camera: CameraModel, pnp: bool = True) -> None:
        self._kind, self._map, self._pnp, self._view = kind, feature_map, pnp, working_view(camera)
        self._rectifier = Rectifier(camera, self._view)
        cv2.setRNGSeed(0)
        self._index = cv2.flann.Index(feature_map.descriptors, HASH_TABLES if kind.binary else KD_TREES)

    def solve(self, image_bgr: np.ndarray, guess: Pose | None) -> Fix | Reason:
        pixels, descriptors = self._kind.extract(build_pyramid(image_bgr, self._rectifier))
        if len(pixels) < self._kind.min_inliers:
            return Reason.FEATURELESS
        queries, rows = self._match(descriptors)
        if len(rows) < 4:
            return Reason.UNFAMILIAR
        if not self._pnp:
            return _fix(self._map.poses[np.bincount(self._map.keyframes[rows]).argmax()])
        lens = poselib_camera(self._view)
        ransac = {"max_reproj_error": MAX_ERROR_PX, "min_iterations": 100, "max_iterations": MAX_ITERATIONS}
        pose, report = poselib.estimate_absolute_pose(
            pixels[queries], self._map.points_m[rows].astype(float), lens, ransac, {}
        )
        if len(np.unique(pixels[queries[report["inliers"]]].round(), axis=0)) < self._kind.min_inliers:
            return Reason.UNFAMILIAR
        return _fix(pose.Rt)

    def _match(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lowe's ratio test, against the best match at another place. Every observation of the winner counts."""
        rows, distances = self._index.knnSearch(descriptors, NEIGHBOURS, params={"checks": 64})
        distances = np.where(rows < 0, np.inf, distances if self._kind.binary else np.sqrt(distances))
        points_m = self._map.points_m[rows]
        same = np.linalg.norm(points_m - points_m[:, :1], axis=2) < SAME_PLACE_SHARE * self._map.depth_m
        rival = np.where(same, np.inf, distances).min(axis=1, keepdims=True)
        queries, ranks = np.nonzero(same & (distances < self._kind.max_ratio * rival))
        return queries, rows[queries, ranks]


def _fix(camera_T_world: np.ndarray) -> Fix:
    """The peers have no covariance of their own, and the table shows none."""
    return Fix(Pose.from_matrix(camera_T_world).inverse(), np.eye(6))
