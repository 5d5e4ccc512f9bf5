"""Which frames a map is built from, their images, and their poses."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.sampling import farthest_rows
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.reconstruction import Keyframes
from capsule_pose_ros.runtime.progress import in_parallel
from capsule_pose_ros.training.settings import KEYFRAMES, RECOVERY
from capsule_pose_ros.vision.fixed_pattern import FixedPattern
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier


def choose_frames(frames: PosedFrames, limit: int) -> PosedFrames:
    """At most `limit` frames that each add some motion. Of a long recording, takes the clips that differ the most."""
    truth, clip = frames.truth, KEYFRAMES.clip_frames
    extent_m = np.linalg.norm(np.ptp(np.percentile(truth.positions_m, (1, 99), axis=0), axis=0)) + 1e-9
    turns = (truth.rotations[:-1].inv() * truth.rotations[1:]).magnitude() / KEYFRAMES.step_rad
    steps = np.maximum(
        turns, np.linalg.norm(np.diff(truth.positions_m, axis=0), axis=1) / (KEYFRAMES.step_share * extent_m)
    )
    for stride in np.linspace(1, KEYFRAMES.max_stride, 7):
        strides_done = np.append(0, np.cumsum(np.minimum(steps / stride, 1) + 1e-9)).astype(int)
        rows = np.unique(strides_done, return_index=True)[1]
        if len(rows) <= limit:
            break
    if len(rows) <= limit:
        return frames.select(rows)
    middles = truth.select(rows[clip // 2 :: clip])
    views = np.hstack([3 * middles.positions_m / extent_m, middles.rotations.as_matrix()[:, :, 2]])
    return frames.select(rows).cut(np.isin(np.arange(len(rows)) // clip, farthest_rows(views, limit // clip)))


def revisited_share(frames: PosedFrames, depth_m: float) -> float:
    """The share of the views that the recording shows a second time: whether it covers its scene, or only one path."""
    views = np.hstack([frames.truth.positions_m / depth_m, frames.truth.rotations.as_matrix()[:, :, 2]])
    neighbours = KDTree(views).query_ball_point(views[::10], KEYFRAMES.revisit_distance)
    apart = np.array([np.abs(np.array(rows) - 10 * i).max() for i, rows in enumerate(neighbours)])
    return float(np.mean(apart >= KEYFRAMES.revisit_frames))


def as_keyframes(frames: PosedFrames) -> Keyframes:
    """At their given poses."""
    poses = Poses.from_trajectory(frames.truth)
    return Keyframes(frames.run_numbers, frames.frame_numbers, frames.truth.stamps_ns, frames.stretches, poses)


def with_poses(frames: PosedFrames, poses: Poses) -> PosedFrames:
    return replace(frames, truth=poses.at(frames.truth.stamps_ns))


def carried(frames: PosedFrames, rows: np.ndarray, now: Poses, scale: float | None = None) -> Poses:
    """The frames of `rows` move to `now`, and each other one keeps its place beside the nearest of them.

    The `scale` of the move is by default that of their spread.
    """
    poses, nearest = Poses.from_trajectory(frames.truth), frames.nearest(rows)
    steps = poses.select(rows[nearest]).inverse() @ poses
    scale = scale or np.sqrt(now.positions_m.var(axis=0).sum() / poses.positions_m[rows].var(axis=0).sum())
    return now.select(nearest) @ Poses(steps.rotations, scale * steps.positions_m)


def spaced_rows(frames: PosedFrames, depth_m: float, most: int, step: float = RECOVERY.step) -> np.ndarray:
    """Frames that lie `step` apart along the path, in radians and shares of the depth, or as near as limits allow."""
    steps = Poses.from_trajectory(frames.truth).strides(depth_m).clip(max=RECOVERY.max_step)
    step = max(min(step, steps.sum() / RECOVERY.min_keyframes), steps.sum() / max(most, 1))
    return np.unique(np.append(0, np.cumsum(steps)) // step, return_index=True)[1]


def pyramid_reader(frames: PosedFrames, view: CameraModel) -> Callable[[int], np.ndarray]:
    """Takes a row to that frame's band-pass pyramid in the pinhole `view`, without what is fixed in the image."""
    steps = {}
    for camera in {run.camera for run in frames.runs}:
        shots = [(run, number) for run in frames.runs if run.camera == camera for number in range(len(run))]
        shots = shots[:: len(shots) // KEYFRAMES.pattern_frames + 1]
        steps[camera] = FixedPattern.of(run.frame(number).image_bgr for run, number in shots), Rectifier(camera, view)

    def pyramid(row: int) -> np.ndarray:
        pattern, rectify = steps[frames.run(row).camera]
        return build_pyramid(pattern.removed(frames.frame(row).image_bgr), rectify)

    return pyramid


def load_pyramids(frames: PosedFrames, view: CameraModel) -> np.ndarray:
    return np.array(in_parallel(pyramid_reader(frames, view), len(frames), "Reading frames"))


def load_right_pyramids(frames: PosedFrames, right: RightCamera, view: CameraModel) -> dict[int, np.ndarray]:
    """Those of enough rows to give the scale, from the runs that have that right camera."""
    shared = [
        bool(
            run.right
            and run.right.camera == right.camera
            and np.allclose(run.right.left_T_right.matrix, right.left_T_right.matrix)
        )
        for run in frames.runs
    ]
    rows, rectify = np.flatnonzero(np.array(shared)[frames.run_numbers]).tolist(), Rectifier(right.camera, view)
    images = ((row, frames.frame(row).right_bgr) for row in rows[:: len(rows) // KEYFRAMES.max_right_images + 1])
    return {row: build_pyramid(image, rectify) for row, image in images if image is not None}
