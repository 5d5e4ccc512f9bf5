"""Posed frames as the network sees them, in memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.learning.holdout import HoldOut, Role
from capsule_pose_ros.posenet.solver import Preprocessor
from capsule_pose_ros.posenet.training.recipe import ACCEPTANCE, SCHEDULE
from capsule_pose_ros.runtime.progress import in_parallel


@dataclass(frozen=True, eq=False)
class Views:
    """`images_bchw` is uint8 RGB in the pinhole `view`, row by row with `truth`."""

    view: CameraModel
    images_bchw: torch.Tensor
    truth: Trajectory

    def __len__(self) -> int:
        return len(self.truth)

    def thinned(self, count: int) -> Views:
        rows = _spread(len(self), count)
        return Views(self.view, self.images_bchw[rows], self.truth.select(rows))


class Split(NamedTuple):
    """A network learns from `training`, and `calibration` sets all else. `test` gives the figures only."""

    training: Views
    calibration: Views
    test: Views


def load_split(frames: PosedFrames, hold_out: HoldOut, view: CameraModel, enhance: bool) -> Split:
    roles = hold_out.roles(frames.run_numbers)
    limits = SCHEDULE.max_frames, ACCEPTANCE.calibration_frames, ACCEPTANCE.test_frames
    return Split(*(load_views(frames.cut(roles == role), view, enhance, limits[role]) for role in Role))


def load_views(frames: PosedFrames, view: CameraModel, enhance: bool, limit: int = SCHEDULE.max_frames) -> Views:
    frames = frames.select(_spread(len(frames), limit))
    preprocessors = {run.camera: Preprocessor(run.camera, view, enhance) for run in frames.runs}
    images = np.empty((len(frames), 3, view.height, view.width), np.uint8)

    def load(row: int) -> None:
        images[row] = preprocessors[frames.run(row).camera](frames.frame(row).image_bgr)

    in_parallel(load, len(frames), "Reading frames")
    return Views(view, torch.from_numpy(images), frames.truth)


def constant_pose(truth: Trajectory, stamps_ns: np.ndarray) -> Trajectory:
    """The mean pose at every stamp: what a network that has learned nothing would say."""
    return Trajectory.from_poses(stamps_ns, [truth.mean()] * len(stamps_ns))


def _spread(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, count)).round().astype(int)
