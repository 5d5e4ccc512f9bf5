"""Frames that are stored as one image file each, with their number or their time in the file's name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.image import EncodedFrame, check_fits, decode_compressed, read_image
from capsule_pose_ros.formats.pose_rows import trajectory_from_rows

COPIED_SUFFIXES = (".png", ".jpg", ".jpeg")
SUFFIXES = (*COPIED_SUFFIXES, ".bmp", ".tif", ".tiff")
DEFAULT_RATE_HZ = 30.0
# Seconds since 1970 with any decimals, which may follow without a point as milli-, micro- or nanoseconds.
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9})(?:[._](\d+)|((?:\d{3}){0,3}))(?!\d)")
_SECONDS = re.compile(r"^(\d{1,9})\.(\d+)()$")


@dataclass(frozen=True)
class ImageFolder:
    """The files by their stamps. `rate_hz` is the rate at which numbered files were stamped, and None for times."""

    files: dict[int, Path]
    rate_hz: float | None

    @staticmethod
    def numbered(files: dict[int, Path], rate_hz: float) -> "ImageFolder":
        """Frame N is stamped N / `rate_hz`."""
        return ImageFolder({_stamp_ns(number, rate_hz): path for number, path in files.items()}, rate_hz)

    def __len__(self) -> int:
        return len(self.files)

    def size(self) -> tuple[int, int]:
        height, width, _ = read_image(self.files[min(self.files)]).shape
        return width, height

    def frames(self, camera: CameraModel) -> Iterator[Frame]:
        return (frame for frame, _ in self._read(camera))

    def stored_frames(self, camera: CameraModel) -> Iterator[Frame | EncodedFrame]:
        """JPEG and PNG files come as their bytes."""
        for frame, data in self._read(camera):
            is_copied = self.files[frame.stamp_ns].suffix.lower() in COPIED_SUFFIXES
            yield EncodedFrame(frame.stamp_ns, data) if is_copied else frame

    def _read(self, camera: CameraModel) -> Iterator[tuple[Frame, bytes]]:
        for stamp_ns, path in sorted(self.files.items()):
            data = path.read_bytes()
            image_bgr = decode_compressed(data, path)
            check_fits(path, image_bgr, camera)
            yield Frame(stamp_ns, image_bgr), data


def image_files(folder: Path) -> list[Path]:
    """In the order of the numbers in their names: 9 comes before 10."""
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in SUFFIXES and file.is_file())
    return sorted(files, key=lambda file: (_numbers(file), file.name))


def read_image_folder(folder: Path, rate_hz: float | None = None) -> ImageFolder:
    """One series of images. Names that are times are the stamps, unless `rate_hz` is given."""
    files = image_files(folder)
    series = {re.sub(r"\d+", "N", file.stem.lower()): file for file in reversed(files)}
    if len(series) > 1 or len({tuple(_numbers(file)) for file in files}) < len(files):
        examples = sorted(file.name for file in (series.values() if len(series) > 1 else files[:2]))
        raise InputError(
            f"{folder} holds images that are not one numbered series, such as {' and '.join(examples[:2])}. "
            "Keep only the frames of one camera in it."
        )
    times = [match for file in files if (match := _UNIX_TIME.search(file.stem) or _SECONDS.search(file.stem))]
    stamps_ns = [round(Decimal(f"{time[1]}.{time[2] or time[3] or 0}").scaleb(9)) for time in times]
    if len(set(stamps_ns)) == len(files):
        if not rate_hz:
            return ImageFolder(dict(zip(stamps_ns, files, strict=True)), None)
        return ImageFolder.numbered(
            dict(enumerate(file for _, file in sorted(zip(stamps_ns, files, strict=True)))), rate_hz
        )
    # One number that changes is the frame's, and a missing frame leaves a gap. Several are a date, or a count and more.
    changing = [column for column in zip(*map(_numbers, files), strict=True) if len(set(column)) > 1]
    is_count = len(changing) == 1 and changing[0][-1] < 10**8
    numbers = [number - changing[0][0] for number in changing[0]] if is_count else range(len(files))
    return ImageFolder.numbered(dict(zip(numbers, files, strict=True)), rate_hz or DEFAULT_RATE_HZ)


def numbered_images(folder: Path, pattern: str, example: str) -> dict[int, Path]:
    """The images whose name, less its ending, matches `pattern`, by the number in its group."""
    matches = ((re.fullmatch(pattern, file.stem, re.IGNORECASE), file) for file in image_files(folder))
    images = {int(match[1]): file for match, file in matches if match}
    if not images:
        raise InputError(f"{folder} holds no images named like {example}. Unpack the whole sequence.")
    return images


def numbered_poses(rows: dict[int, list[float]], rate_hz: float) -> Trajectory:
    """From `x y z qx qy qz qw` by frame number, stamped as `ImageFolder.numbered` stamps the frames."""
    return trajectory_from_rows([_stamp_ns(number, rate_hz) for number in rows], list(rows.values()))


def _numbers(file: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", file.stem)]


def _stamp_ns(number: int, rate_hz: float) -> int:
    return round(number * 1e9 / rate_hz)
