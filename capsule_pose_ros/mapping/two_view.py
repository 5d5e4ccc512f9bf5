"""The start of a map without poses: corners are followed until two views have parallax and only one motion fits."""

from dataclasses import replace

import cv2
import numpy as np
import poselib
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.mapping.bundle import Adjustment, adjust
from capsule_pose_ros.mapping.growth_settings import START
from capsule_pose_ros.mapping.tracks import triangulate
from capsule_pose_ros.vision.corners import CORNERS, find_corners, follow, trackable
from capsule_pose_ros.vision.matching import matches_at
from capsule_pose_ros.vision.patches import Patches
from capsule_pose_ros.vision.resection import OUTLIERS, resect
from capsule_pose_ros.vision.view import pixel_rays, poselib_camera

SLACKS_PX = np.array([32.0, 16.0, 8.0, 4.0, 2.0])


class TwoViewStart:
    """Takes the frames that follow the one with `pyramid`, for as long as it `is_alive`.

    `step_rad` is the rotation of the pose step to the last frame.
    """

    def __init__(self, view: CameraModel, pyramid: np.ndarray) -> None:
        self._view = view
        self._image, mask = _smoothed(pyramid)
        self._tracks = find_corners(self._image, mask, START.corners)[None]
        self._flow, self._needed_px = np.eye(3), START.min_parallax_px
        self._turn, self.step_rad, self.turns_on_the_spot = Rotation.identity(), np.zeros(3), False

    @property
    def is_alive(self) -> bool:
        return self._tracks.shape[1] >= START.min_tracks

    @property
    def is_ageing(self) -> bool:
        return len(self._tracks) > START.stagger

    def extend(self, pyramid: np.ndarray) -> np.ndarray | None:
        """Once they are sure: points of the wall (n, 3) in the first frame's camera, at a usual distance of 1."""
        image, _ = _smoothed(pyramid)
        pixels, found = self._follow(image)
        self._image, self._tracks = image, np.concatenate([self._tracks, pixels[None]])[:, found]
        moves_px = np.linalg.norm(self._tracks[-1] - self._tracks[0], axis=1)
        if np.count_nonzero(moves_px > START.moved_px) >= START.min_tracks:
            self._tracks = self._tracks[:, moves_px > START.stuck_px]
        if not self.is_alive:
            return None
        rays = unit(pixel_rays(self._view, self._tracks[[0, -1]]))
        if (
            len(self._tracks) > 2
            and np.median(np.linalg.norm(self._tracks[-1] - self._tracks[-3], axis=1)) < START.rest_px
        ):
            self._tracks = np.delete(self._tracks, -2, axis=0)
        turn = Rotation.align_vectors(rays[1], rays[0])[0]
        self.step_rad, self._turn = (turn * self._turn.inv()).as_rotvec(), turn
        parallax_px = self._view.fx * float(np.median(np.linalg.norm(turn.apply(rays[0]) - rays[1], axis=1)))
        self.turns_on_the_spot = parallax_px < START.min_parallax_px and turn.magnitude() > START.spot_turn_rad
        self._needed_px = max(START.patience * self._needed_px, START.min_parallax_px)
        if parallax_px < self._needed_px:
            return None
        self._needed_px = START.retry_factor * parallax_px
        views = np.unique(np.linspace(0, len(self._tracks) - 1, START.max_views).round().astype(int))
        return _wall(self._view, self._tracks[views].astype(float)) if len(views) > 2 else None

    def _follow(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Expects the last frame's flow. If many corners are lost, those that are left give a better guess."""
        before = self._tracks[-1]
        for _ in range(START.flow_passes):
            pixels, found = follow(self._image, image, self._flow, before)
            if np.count_nonzero(found) < START.min_flow_tracks:
                break
            flow, _ = cv2.findHomography(before[found], pixels[found], cv2.RANSAC, 2 * START.ransac_px)
            self._flow = self._flow if flow is None else flow
            if found.mean() > START.followed_share:
                break
        return pixels, found


def _smoothed(pyramid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    image, mask = trackable(pyramid)
    return cv2.GaussianBlur(image, (0, 0), START.blur_px), mask


def _wall(view: CameraModel, tracks: np.ndarray) -> np.ndarray | None:
    """Two views of a flat wall fit two motions. Only the views between them can tell which is right."""
    fits = [_fit(view, tracks, first_T_last) for first_T_last in _motions(view, tracks[0], tracks[-1])]
    if not fits:
        return None
    costs = np.array([np.minimum(fit.chi2, OUTLIERS.inlier_chi2).mean() for fit in fits])
    paths = [fit.reconstruction.keyframes.poses for fit in fits]
    headings = unit(np.array([path.pose(0).inverse().apply(path.positions_m[-1]) for path in paths]))
    best = int(costs.argmin())
    rivals = headings @ headings[best] < np.cos(START.same_motion_rad)
    fitting = (fits[best].chi2.reshape(len(tracks), -1) < OUTLIERS.inlier_chi2).all(axis=0)
    fitting &= fits[best].depth_sigmas < START.max_depth_sigma
    if fitting.mean() < START.min_fitting_share or (costs[rivals] < START.clear_lead * costs[best]).any():
        return None
    points_m = paths[best].pose(0).inverse().apply(fits[best].reconstruction.map.points_m[fitting])
    return points_m / np.median(np.linalg.norm(points_m, axis=1))


def _motions(view: CameraModel, first: np.ndarray, last: np.ndarray) -> list[Pose]:
    """Each first_T_last that the essential matrix or the homography allows."""
    camera = poselib_camera(view)
    pose, _ = poselib.estimate_relative_pose(first, last, camera, camera, {"max_epipolar_error": START.ransac_px}, {})
    motions = [Pose.from_matrix(pose.Rt)]
    homography, _ = cv2.findHomography(first, last, cv2.RANSAC, 2 * START.ransac_px)
    if homography is not None:
        _, turns, shifts, normals = cv2.decomposeHomographyMat(homography, view.matrix)
        middle = pixel_rays(view, first.mean(axis=0))
        motions += [Pose(r, t.ravel()) for r, t, n in zip(turns, shifts, normals, strict=True) if middle @ n > 0]
    return [Pose(each.rotation, unit(each.position_m)).inverse() for each in motions if np.isfinite(each.matrix).all()]


def _fit(view: CameraModel, tracks: np.ndarray, first_T_last: Pose) -> Adjustment:
    rows, points = np.arange(len(tracks)), np.arange(tracks.shape[1])
    poses = Poses.of(
        Pose.from_rotvec(share * first_T_last.position_m, share * first_T_last.rotvec_rad) for share in rows / rows[-1]
    )
    seen = Observations.gather((points, matches_at(pixels, CORNERS.sigma_px)) for pixels in tracks)
    points_m = triangulate(view, poses, seen.select(np.isin(seen.keyframes, rows[[0, -1]])))
    corners = Map.empty().extended(Patches.blank(len(points))._replace(points_m=points_m.astype(np.float32)))
    rough = Reconstruction((RigCamera(view),), Keyframes(0 * rows, rows, rows, 0 * rows, poses), (), corners, seen)
    # The views between are only guessed. They must find their place before they may move the points.
    strides = np.repeat([np.median(np.linalg.norm(points_m, axis=1)), 1.0], 3)
    placed = Poses.of(
        resect(view.matrix, pose.inverse(), corners.points_m, seen.of_keyframe(row).matches, SLACKS_PX, strides)[0]
        for row, pose in enumerate(map(poses.pose, range(len(rows))))
    )
    rough = replace(rough, keyframes=replace(rough.keyframes, poses=placed.inverse()))
    return adjust(rough, (2.0, 1.0, 0.5, 0.0), fixed=1, converge=True)
