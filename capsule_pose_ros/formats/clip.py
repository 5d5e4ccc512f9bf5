"""A video file or a folder of images, as the frames of one camera or of two."""

from collections.abc import Iterator
from pathlib import Path

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.image import AnyFrame, check_fits, check_size_fits
from capsule_pose_ros.formats.image_folder import ImageFolder, image_files, read_image_folder
from capsule_pose_ros.formats.run import check_length
from capsule_pose_ros.formats.stereo import check_as_many, halves, read_right_camera, right_calibration_path, with_right
from capsule_pose_ros.formats.video import Video


class VideoClip:
    """A video whose frames have times, with the methods of an `ImageFolder`. Its length is the file's own estimate."""

    def __init__(self, path: Path, rate_hz: float | None = None) -> None:
        self.video = Video(path, rate_hz)
        self.video.require_frame_times()
        check_length(path, len(self))

    def __len__(self) -> int:
        return self.video.listed_frames

    def size(self) -> tuple[int, int]:
        height, width, _ = next(self.video.frames()).image_bgr.shape
        return width, height

    def frames(self, camera: CameraModel | None) -> Iterator[Frame]:
        for frame in self.video.frames():
            if camera:
                check_fits(self.video.path, frame.image_bgr, camera)
            yield frame

    def stored_frames(self, camera: CameraModel) -> Iterator[AnyFrame]:
        return self.frames(camera)


class StereoClip:
    """The `clip` at `path`, and the right camera's at `right_path`. Without that, both lie side by side."""

    def __init__(
        self,
        path: Path,
        clip: VideoClip | ImageFolder,
        right_path: Path | None,
        calibration: Path,
        rate_hz: float | None,
    ) -> None:
        self._clip, self._right_clip = clip, read_clip(right_path, rate_hz) if right_path else None
        if right_path and isinstance(self._right_clip, ImageFolder) and self._right_clip.rate_hz:
            check_as_many(path, len(clip), right_path, len(self._right_clip))
        width, height = clip.size()
        size = width if right_path else width // 2, height
        self.camera = read_camera(calibration, lambda: size)
        self.right = read_right_camera(calibration, right_calibration_path(calibration), lambda: size)
        if not right_path:
            for camera in self.camera, self.right.camera:
                check_size_fits(f"Each half of {path}", size, camera)
        self._whole = self.camera if right_path else self.camera.resized(width, height)

    def left_frames(self) -> Iterator[Frame]:
        frames = self._clip.frames(self._whole)
        return frames if self._right_clip is not None else map(halves, frames)

    def stored_frames(self) -> Iterator[AnyFrame]:
        if self._right_clip is None:
            return self.left_frames()
        return with_right(self._clip.stored_frames(self.camera), self._right_clip.stored_frames(self.right.camera))


def read_clip(path: Path, rate_hz: float | None = None) -> VideoClip | ImageFolder:
    if not path.is_dir():
        return VideoClip(path, rate_hz)
    if not image_files(path):
        raise InputError(
            f"{path} is not a bag, holds no images, and has neither EndoSLAM's Frames folder nor C3VD's frames. "
            "Give the folder of one recording."
        )
    return read_image_folder(path, rate_hz)
