"""A run or a bag, whichever a path holds."""

from pathlib import Path

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.formats.run import Run, is_run, read_run

Recording = Run | BagRun


def read_recording(path: Path, rig: Rig | None = None, camera: CameraModel | None = None) -> Recording:
    """Both have `camera`, `world_frame_id`, `frames()`, `has_truth`, `truth()` and a length.

    `rig` and `camera` apply to a bag. A run has had its rig applied, and has its own calibration.
    """
    return BagRun(path, rig, camera=camera) if is_bag(path) and not is_run(path) else read_run(path)
