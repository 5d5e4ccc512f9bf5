"""A recording of the calibration board."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from capsule_pose_ros.calibration.sightings import BoardSightings, sight_board
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.image import read_image
from capsule_pose_ros.formats.interlacing import deinterlaced
from capsule_pose_ros.formats.progress import progress
from capsule_pose_ros.formats.run import is_run, read_run
from capsule_pose_ros.formats.video import Video

MAX_FRAMES = 30_000
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


@dataclass(frozen=True)
class BoardFootage:
    """A bag, a video file, a run or a folder of images."""

    path: Path
    image_topic: str | None = None
    deinterlace: bool = False

    def sightings(self, at_most: int = MAX_FRAMES) -> BoardSightings:
        frames, count = self._frames()
        if count > MAX_FRAMES:
            raise InputError(f"{self.path} has {count} frames, over the limit of {MAX_FRAMES}. One minute is enough.")
        shown = progress(frames, "Finding the board", count)
        picked: Iterable[Frame] = islice(shown, 0, MAX_FRAMES, max(count // at_most, 1))
        if self.deinterlace:
            picked = (Frame(frame.stamp_ns, deinterlaced(frame.image_bgr)) for frame in picked)
        return sight_board(picked, self.path)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _frames(self) -> tuple[Iterator[Frame], int]:
        if is_run(self.path):
            run = read_run(self.path)
            return run.frames(), len(run)
        if is_bag(self.path):
            bag = BagRun(self.path, image_topic=self.image_topic)
            return bag.frames(), len(bag)
        if not self.path.is_dir():
            video = Video(self.path)
            return video.frames(), video.listed_frames
        files = sorted(file for file in self.path.glob("[!.]*") if file.suffix.lower() in IMAGE_SUFFIXES)
        if not files:
            raise InputError(f"{self.path} is neither a bag nor a folder of images. Check the path.")
        return (Frame(number, read_image(file)) for number, file in enumerate(files)), len(files)
