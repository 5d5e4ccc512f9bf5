"""Lines a video up in time with motion capture, by how its images move."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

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
from capsule_pose_ros.localization.texture import MASKED, detail_level, extract_detail
from capsule_pose_ros.localization.view import Rectifier, pixel_grid, pixel_rays, working_view

# Frames closer in time than this have too little parallax to tell a turn from a shift.
MIN_STEP_NS = 60_000_000
GRID_PX = 12
TRACK_NOISE_PX = 0.3
MIN_TRACKS = 30
KEPT_TRACKS = 64
MAX_REFINING_STEPS = 1000
# Turns alone give the offset to about 10 ms on a stretch this long.
STRETCH_NS = 20 * 10**9
# A smaller difference between the offsets at a video's two ends may be noise.
MIN_DRIFT_NS = 25_000_000
MAX_DRIFT = 0.05
CORRECTIONS_NS = np.arange(-40, 41) * 1_000_000


@dataclass(frozen=True)
class VideoClock:
    """Many recorders write a nominal frame rate, such as 30 for 29.97, and then no one offset fits the whole video."""

    offset_ns: int
    drift: float = 0.0

    def to_mocap(self, video_ns: np.ndarray | int) -> np.ndarray:
        return np.round(np.multiply(video_ns, 1 + self.drift)).astype(np.int64) + self.offset_ns


@dataclass(frozen=True, eq=False)
class _Step:
    """Two frames: their stamps (2,), the rays (2, KEPT_TRACKS, 3) of points in both, and the turn between them."""

    stamps_ns: tuple[int, int]
    rays: np.ndarray
    before_T_after: Pose


def find_video_clock(frames: Iterable[Frame], camera: CameraModel, truth: Trajectory) -> VideoClock:
    """`truth` is the optical frame's pose on the mocap clock."""
    view = working_view(camera)
    steps = _track(frames, Rectifier(camera, view), view)
    turns = accumulate((step.before_T_after for step in steps), Pose.__matmul__)
    clock = fit_clock(Trajectory.from_poses((step.stamps_ns[1] for step in steps), turns), truth)
    return _refine(clock, steps[:: 1 + len(steps) // MAX_REFINING_STEPS], truth, view.fx)


def fit_clock(turns: Trajectory, truth: Trajectory) -> VideoClock:
    """From rotations alone. The drift shows in the offsets of separate stretches."""
    found, drift = [], 0.0
    stretches = int(np.ptp(turns.stamps_ns)) // STRETCH_NS if len(turns) else 0
    for part in np.array_split(np.arange(len(turns)), stretches) if stretches > 1 else ():
        # The camera may rest, or the take may not cover the whole video.
        with suppress(InputError):
            found.append((turns.stamps_ns[part].mean(), find_time_offset(turns.select(part), truth)))
    if len(found) > 1:
        times_ns, offsets_ns = np.array(found).T
        slope = float(siegelslopes(offsets_ns, times_ns)[0])
        drift = slope if MIN_DRIFT_NS / np.ptp(times_ns) < abs(slope) < MAX_DRIFT else 0.0
    stretched = replace(turns, stamps_ns=VideoClock(0, drift).to_mocap(turns.stamps_ns))
    return VideoClock(find_time_offset(stretched, truth), drift)


def _refine(clock: VideoClock, steps: list[_Step], truth: Trajectory, focal_px: float) -> VideoClock:
    """Picks the offset at which the tracks lie closest to the epipolar lines of the true motion."""
    stamps_ns = clock.to_mocap(np.array([step.stamps_ns for step in steps]))
    rays = np.array([step.rays for step in steps])
    costs = []
    for correction_ns in CORRECTIONS_NS:
        poses, covered = truth.interpolate(stamps_ns.ravel() + correction_ns)
        rotations, positions_m = np.full((covered.size, 3, 3), np.nan), np.full((covered.size, 3), np.nan)
        rotations[covered], positions_m[covered] = poses.rotations.as_matrix(), poses.positions_m
        world_rays = rays @ rotations.reshape(-1, 2, 3, 3).swapaxes(-1, -2)
        normals = np.cross((positions_m[1::2] - positions_m[::2])[:, None, None], world_rays)
        misses = (normals[:, 0] * world_rays[:, 1]).sum(axis=-1) ** 2 / ((normals**2).sum(axis=(1, 3)) + 1e-30)
        costs.append(np.log1p(misses * (focal_px / TRACK_NOISE_PX) ** 2).mean(axis=1))
    known = np.isfinite(costs).all(axis=0)
    best = int(np.array(costs)[:, known].sum(axis=1).argmin())
    # A minimum at the edge means that the poses are not quite the camera's, and then the turns know better.
    inside = 0 < best < len(CORRECTIONS_NS) - 1
    return replace(clock, offset_ns=clock.offset_ns + int(CORRECTIONS_NS[best])) if inside else clock


def _track(frames: Iterable[Frame], rectify: Rectifier, view: CameraModel) -> list[_Step]:
    grid = pixel_grid(view.width, view.height)[GRID_PX::GRID_PX, GRID_PX::GRID_PX].reshape(-1, 2).astype(np.float32)
    steps = []
    previous: tuple[int, np.ndarray] | None = None
    for frame in frames:
        if previous and frame.stamp_ns - previous[0] < MIN_STEP_NS:
            continue
        detail = detail_level(extract_detail(rectify(frame.image_bgr)), 0)
        texture = np.where(detail == MASKED, 128, detail.astype(np.int16) + 128).astype(np.uint8)
        if previous:
            end, found, _ = cv2.calcOpticalFlowPyrLK(previous[1], texture, grid, grid.copy(), winSize=(15, 15))
            back, found_back, _ = cv2.calcOpticalFlowPyrLK(texture, previous[1], end, end.copy(), winSize=(15, 15))
            kept = np.logical_and(found, found_back).ravel() & (
                np.linalg.norm(back - grid, axis=1) < 2 * TRACK_NOISE_PX
            )
            if kept.sum() >= MIN_TRACKS:
                steps.append(_step((previous[0], frame.stamp_ns), np.stack([grid[kept], end[kept]]), view))
        previous = frame.stamp_ns, texture
    return steps


def _step(stamps_ns: tuple[int, int], pixels: np.ndarray, view: CameraModel) -> _Step:
    lens = {
        "model": "SIMPLE_PINHOLE",
        "width": view.width,
        "height": view.height,
        "params": [view.fx, view.cx, view.cy],
    }
    options = {"max_epipolar_error": TRACK_NOISE_PX, "min_iterations": 30, "max_iterations": 100}
    after_T_before, _ = poselib.estimate_relative_pose(*pixels, lens, lens, options, {})
    spread = np.linspace(0, pixels.shape[1] - 1, KEPT_TRACKS).astype(int)
    return _Step(stamps_ns, pixel_rays(view, pixels[:, spread]), Pose(after_T_before.R.T, np.zeros(3)))
