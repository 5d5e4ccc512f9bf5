"""A run, a bag or a video, whichever a path holds."""

from collections.abc import Iterator
from pathlib import Path

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.clip import VideoClip
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.formats.run import Run, is_run, read_run
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID


class VideoRun:
    """A video as frames and a camera, like a run without ground truth. Its length is 0 if the file states none."""

    world_frame_id = DEFAULT_WORLD_FRAME_ID
    has_truth = False
    right = None

    def __init__(self, path: Path, calibration: Path | None = None, rate_hz: float | None = None) -> None:
        self._clip = VideoClip(path, rate_hz)
        self.video = self._clip.video
        self.recorded_camera = read_camera(calibration, lambda: self.video.size) if calibration else None

    def __len__(self) -> int:
        return len(self._clip)

    @property
    def camera(self) -> CameraModel:
        if self.recorded_camera is None:
            width, height = self.video.size
            raise InputError(
                f"{self.video.path} comes without a calibration for its {width}x{height} frames. "
                "Give one with --calibration."
            )
        return self.recorded_camera

    def frames(self) -> Iterator[Frame]:
        return self._clip.frames(self.recorded_camera)

    def truth(self) -> Trajectory:
        raise InputError(f"{self.video.path} is a video, which holds no poses. Join it to some with `import`.")


Recording = Run | BagRun | VideoRun


def read_recording(
    path: Path,
    rig: Rig | None = None,
    calibration: Path | None = None,
    rate_hz: float | None = None,
    image_topic: str | None = None,
    pose_topic: str | None = None,
    body: str | None = None,
) -> Recording:
    """Each has `camera`, `right`, `world_frame_id`, `frames()`, `has_truth`, `truth()` and a length.

    `calibration` applies to a bag or a video, `rate_hz` to a video, and the rest to a bag. A run needs none of them.
    """
    if is_bag(path) and not is_run(path):
        return BagRun(path, rig, image_topic, pose_topic, body, calibration)
    return VideoRun(path, calibration, rate_hz) if path.is_file() else read_run(path)


def recording_files(path: Path, recording: Recording) -> list[Path]:
    """All that `read_recording(path)` reads. One file of a bag stands for the whole bag."""
    if isinstance(recording, Run):
        return recording.files
    if path.is_dir() or (isinstance(recording, BagRun) and path.with_name("metadata.yaml").exists()):
        return [file for file in (path if path.is_dir() else path.parent).iterdir() if file.is_file()]
    return [path]
