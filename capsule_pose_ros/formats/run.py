"""A run: a folder of frames in the TUM RGB-D layout."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.camera_yaml import format_camera, read_camera
from capsule_pose_ros.formats.tum import format_stamp, format_tum, read_tum

FORMAT_VERSION = 1
DEFAULT_WORLD_FRAME_ID = "phantom"
SIMULATED_WORLD_FRAME_ID = "sim_phantom"


@dataclass(frozen=True, eq=False)
class Run:
    """Frames are read on demand. The ground truth is read only by `truth()`."""

    folder: Path
    camera: CameraModel
    world_frame_id: str
    stamps_ns: np.ndarray
    image_paths: list[Path]

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def frame(self, index: int) -> Frame:
        image_bgr = cv2.imread(str(self.image_paths[index]))
        if image_bgr is None:
            raise InputError(f"{self.image_paths[index]} is missing or damaged. Restore it, or take it out of rgb.txt.")
        return Frame(int(self.stamps_ns[index]), image_bgr)

    def frames(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    @property
    def has_truth(self) -> bool:
        return (self.folder / "groundtruth.txt").exists()

    def truth(self) -> Trajectory:
        return read_tum(self.folder / "groundtruth.txt")


def read_run(folder: Path) -> Run:
    rows = [line.split(maxsplit=1) for line in (folder / "rgb.txt").read_text().splitlines() if line[0] != "#"]
    notes = json.loads((folder / "run.json").read_text()) if (folder / "run.json").exists() else {}
    return Run(
        folder,
        read_camera(folder / "camera.yaml"),
        notes.get("world_frame_id", DEFAULT_WORLD_FRAME_ID),
        np.array([int(Decimal(stamp).scaleb(9)) for stamp, _ in rows]),
        [folder / name for _, name in rows],
    )


def write_run(
    folder: Path, camera: CameraModel, frames: Iterable[Frame], truth: Trajectory | None, world_frame_id: str
) -> None:
    with whole(folder) as draft:
        (draft / "rgb").mkdir(parents=True)
        with (draft / "rgb.txt").open("w") as index:
            for number, frame in enumerate(frames):
                name = f"rgb/{number:06d}.jpg"
                cv2.imwrite(str(draft / name), frame.image_bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])
                index.write(f"{format_stamp(frame.stamp_ns)} {name}\n")
        (draft / "camera.yaml").write_text(format_camera(camera))
        (draft / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION, "world_frame_id": world_frame_id}))
        if truth is not None:
            (draft / "groundtruth.txt").write_text(format_tum(truth))
