"""What the mapping stage of `train` hands to the others."""

from dataclasses import dataclass

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.map.reconstruction import Reconstruction


@dataclass(frozen=True, eq=False)
class Recovery:
    """`sigmas` (2,) say how far the map itself may be off, on one axis of a position and of a rotation.

    `frame_sigmas` are the part of that which comes of tying it to its frame.
    """

    world_frame_id: str
    sigmas: np.ndarray
    frame_sigmas: np.ndarray


@dataclass(frozen=True, eq=False)
class Mapped:
    """The chosen `frames`, at most `limit`, are the reconstruction's keyframes.

    `pyramids` are the keyframes' images, as long as they are still in memory. With a `recovery`, the frames' poses
    come from the images.
    """

    reconstruction: Reconstruction
    frames: PosedFrames
    limit: int = 0
    seconds: float = 0.0
    pyramids: np.ndarray | None = None
    recovery: Recovery | None = None

    @property
    def refined_cameras(self) -> dict[CameraModel, CameraModel]:
        """For each calibration that the images corrected, the lens and readout that the map is true to."""
        pairs = zip((run.camera for run in self.frames.runs), self.reconstruction.lenses, strict=False)
        return {given: lens for given, lens in pairs if (given, given.readout_s) != (lens, lens.readout_s)}

    @property
    def refined_frames(self) -> PosedFrames:
        """Their runs have the refined cameras."""
        return self.frames.with_cameras([self.refined_cameras.get(run.camera, run.camera) for run in self.frames.runs])
