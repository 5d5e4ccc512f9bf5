"""Data sets whose images and poses are joined by frame number and have no times."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.image import EncodedFrame, check_fits, decode_compressed
from capsule_pose_ros.formats.pose_rows import trajectory_from_rows


@dataclass(frozen=True)
class NumberedFrames:
    """`poses` are rows of `x y z qx qy qz qw`. Frame N is stamped N / `rate_hz`."""

    images: dict[int, Path]
    poses: dict[int, list[float]]
    rate_hz: float

    def frames(self, camera: CameraModel) -> Iterator[EncodedFrame]:
        for number, path in sorted(self.images.items()):
            data = path.read_bytes()
            check_fits(path, decode_compressed(data, path), camera)
            yield EncodedFrame(self._stamp_ns(number), data)

    def trajectory(self) -> Trajectory:
        return trajectory_from_rows([self._stamp_ns(number) for number in self.poses], list(self.poses.values()))

    def _stamp_ns(self, number: int) -> int:
        return round(number * 1e9 / self.rate_hz)


def numbered_images(folder: Path, pattern: str, example: str) -> dict[int, Path]:
    """The files whose name matches `pattern`, by the number in its group."""
    files = folder.iterdir() if folder.is_dir() else ()
    images = {int(match[1]): file for file in files if (match := re.fullmatch(pattern, file.name, re.IGNORECASE))}
    if not images:
        raise InputError(f"{folder} holds no images named like {example}. Unpack the whole sequence.")
    return images
