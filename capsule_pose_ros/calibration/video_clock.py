"""Lines a video up in time with motion capture, by how its images turn."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import poselib
from scipy.stats import siegelslopes

from capsule_pose_ros.calibration.time_offset import find_time_offset
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.localization.texture import MASKED, detail_level, extract_texture
from capsule_pose_ros.localization.view import Rectifier, pixel_grid, working_view

# Frames closer in time than this have too little parallax to tell a turn from a shift.
MIN_STEP_NS = 60_000_000
GRID_PX = 12
ROUND_TRIP_PX = 0.5
MIN_TRACKS = 30
# The offset is found to a few milliseconds on a stretch this long.
STRETCH_NS = 20 * 10**9
# A smaller difference between the offsets at a video's two ends may be noise.
MIN_DRIFT_NS = 25_000_000
MAX_DRIFT = 0.05


def fit_video_clock(turns: Trajectory, mocap: Trajectory) -> tuple[int, float]:
    """`offset_ns` and `drift`, so that mocap time is `video time * (1 + drift) + offset_ns`.

    Many recorders write a nominal frame rate, such as 30 for 29.97, and then no one offset fits the whole video.
    """
    if len(turns) and turns.stamps_ns[-1] - turns.stamps_ns[0] > 2 * STRETCH_NS:
        found = []
        for part in np.array_split(np.arange(len(turns)), np.ptp(turns.stamps_ns) // STRETCH_NS):
            # The camera may rest, or the take may not cover the whole video.
            with suppress(InputError):
                found.append((turns.stamps_ns[part].mean(), find_time_offset(turns.select(part), mocap)))
        if len(found) > 1:
            times_ns, offsets_ns = np.array(found).T
            drift = siegelslopes(offsets_ns, times_ns)[0]
            if abs(drift) < MAX_DRIFT and abs(drift) * np.ptp(times_ns) > MIN_DRIFT_NS:
                stretched = replace(turns, stamps_ns=(turns.stamps_ns * (1 + drift)).astype(np.int64))
                return find_time_offset(stretched, mocap), float(drift)
    return find_time_offset(turns, mocap), 0.0


def camera_turns(frames: Iterable[Frame], camera: CameraModel) -> Trajectory:
    """Rotations chained from frame to frame; the positions are zero. Frames that cannot be matched are left out."""
    view = working_view(camera)
    rectify = Rectifier(camera, view)
    stamps_ns, poses, pose = [], [], Pose.identity()
    previous: tuple[int, np.ndarray] | None = None
    for frame in frames:
        if previous and frame.stamp_ns - previous[0] < MIN_STEP_NS:
            continue
        texture = _grey_texture(rectify(frame.image_bgr))
        if previous and (step := _turn(previous[1], texture, view)):
            pose = pose @ step
            stamps_ns.append(frame.stamp_ns)
            poses.append(pose)
        previous = frame.stamp_ns, texture
    return Trajectory.from_poses(stamps_ns, poses)


def _grey_texture(view_bgr: np.ndarray) -> np.ndarray:
    detail = detail_level(extract_texture(view_bgr).detail, 0)
    return np.where(detail == MASKED, 128, detail.astype(np.int16) + 128).astype(np.uint8)


def _turn(before: np.ndarray, after: np.ndarray, view: CameraModel) -> Pose | None:
    """before_T_after, without its translation."""
    grid = pixel_grid(view.width, view.height)[GRID_PX::GRID_PX, GRID_PX::GRID_PX]
    start = grid.reshape(-1, 2).astype(np.float32)
    end, found, _ = cv2.calcOpticalFlowPyrLK(before, after, start, start.copy(), winSize=(15, 15))
    back, found_back, _ = cv2.calcOpticalFlowPyrLK(after, before, end, end.copy(), winSize=(15, 15))
    kept = (found & found_back).ravel().astype(bool) & (np.linalg.norm(back - start, axis=1) < ROUND_TRIP_PX)
    if kept.sum() < MIN_TRACKS:
        return None
    lens = {
        "model": "SIMPLE_PINHOLE",
        "width": view.width,
        "height": view.height,
        "params": [view.fx, view.cx, view.cy],
    }
    options = {"max_epipolar_error": 0.3, "min_iterations": 30, "max_iterations": 100}
    after_T_before, _ = poselib.estimate_relative_pose(start[kept], end[kept], lens, lens, options, {})
    return Pose(after_T_before.R.T, np.zeros(3))
