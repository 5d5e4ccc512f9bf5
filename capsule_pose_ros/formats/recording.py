"""A run or a bag, whichever a path holds."""

from __future__ import annotations

from pathlib import Path

from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.run import Run, is_run, read_run


def read_recording(path: Path) -> Run | BagRun:
    """Both have `camera`, `world_frame_id`, `frames()`, `has_truth`, `truth()` and a length."""
    return BagRun(path) if is_bag(path) and not is_run(path) else read_run(path)
