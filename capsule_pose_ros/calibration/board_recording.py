"""A recording of the calibration board."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from capsule_pose_ros.calibration.board_detection import BoardDetections, detect_board
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.image import deinterlaced, read_image
from capsule_pose_ros.formats.image_folder import image_files, read_image_folder
from capsule_pose_ros.formats.run import is_run, read_run
from capsule_pose_ros.formats.stereo import check_as_many, halves, with_right
from capsule_pose_ros.formats.video import Video
from capsule_pose_ros.runtime.progress import progress

MAX_FRAMES = 30_000


@dataclass(frozen=True)
class BoardRecording:
    """A bag, a video file, a run or a folder of images. `rate_hz` is for a video or a folder that has no times.

    A bag or a run may hold a right camera. That of a video or a folder is another one, `right`, or lies `side_by_side`.
    """

    path: Path
    image_topic: str | None = None
    deinterlace: bool = False
    rate_hz: float | None = None
    right: Path | None = None
    side_by_side: bool = False

    def detections(self, at_most: int = MAX_FRAMES, timed: bool = False, eye: str = "left") -> BoardDetections:
        """Unless `timed`, the stamps may give no more than the frames' order."""
        frames, count = self._frames(timed, eye == "right")
        if count > MAX_FRAMES:
            raise InputError(f"{self.path} has {count} frames, over the limit of {MAX_FRAMES}. One minute is enough.")
        shown = progress(frames, "Finding the board", count)
        picked: Iterable[Frame] = islice(shown, 0, MAX_FRAMES, max(count // at_most, 1))
        if eye == "right":
            picked = (Frame(frame.stamp_ns, frame.right_bgr) for frame in picked if frame.right_bgr is not None)
        if self.deinterlace:
            picked = (Frame(frame.stamp_ns, deinterlaced(frame.image_bgr)) for frame in picked)
        return detect_board(picked, self.path if eye == "left" else f"The right camera of {self.path}")

    def frame_size(self) -> tuple[int, int]:
        return size_of(self._frames(timed=False)[0], self.path)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _frames(self, timed: bool, both: bool = False) -> tuple[Iterator[Frame], int]:
        frames, count = self._source_frames(timed, both)
        if self.side_by_side:
            return map(halves, frames), count
        if self.right and both:
            rights, right_count = replace(self, path=self.right)._source_frames(timed, False)
            if self.path.is_dir():
                check_as_many(self.path, count, self.right, right_count)
            return with_right(frames, rights), count
        return frames, count

    def _source_frames(self, timed: bool, both: bool) -> tuple[Iterator[Frame], int]:
        if is_run(self.path):
            run = read_run(self.path, guess_lens=True)
            return run.frames(), len(run)
        if is_bag(self.path):
            bag = BagRun(self.path, image_topic=self.image_topic)
            return with_right(bag.left_frames(), bag.right_frames() if both else ()), len(bag)
        if not self.path.is_dir():
            video = Video(self.path, self.rate_hz)
            if timed:
                video.require_frame_times()
            return video.frames(), video.listed_frames
        files = {number * 10**9: file for number, file in enumerate(image_files(self.path))}
        if not files:
            raise InputError(f"{self.path} is neither a bag nor a folder of images. Check the path.")
        if timed:
            folder = read_image_folder(self.path, self.rate_hz)
            if folder.rate_hz and not self.rate_hz:
                raise InputError(f"The images in {self.path} have no times. Give their frames per second with --rate.")
            files = folder.files
        return (Frame(stamp_ns, read_image(files[stamp_ns])) for stamp_ns in sorted(files)), len(files)


def size_of(frames: Iterator[Frame], source: Path) -> tuple[int, int]:
    """The width and height of the first frame."""
    if (first := next(frames, None)) is None:
        raise InputError(f"{source} holds no frame that can be decoded. Check that it is the right recording.")
    return first.image_bgr.shape[1], first.image_bgr.shape[0]
