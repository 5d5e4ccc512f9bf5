"""A run: a folder of frames in the TUM RGB-D layout."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.gaps import GAPS, stray_stamps
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.camera_yaml import format_camera, read_camera
from capsule_pose_ros.formats.image import AnyFrame, check_fits, encoded, read_image, suffix_of
from capsule_pose_ros.formats.stereo import format_stereo, paired, read_right_camera, unpaired_error
from capsule_pose_ros.formats.table import Table
from capsule_pose_ros.formats.text import read_text
from capsule_pose_ros.formats.tum import format_stamp, read_priors, tum_lines
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID
from capsule_pose_ros.runtime.progress import parallel_map

FORMAT_VERSION = 1
MAX_FRAMES = 500_000
# The name of a lens that is only guessed: a fisheye that sees about 95 degrees across its longer side.
UNCALIBRATED = "uncalibrated"
GUESSED_FOCAL_SHARE = 0.6
# More bad stamps than this are a fault of the whole list, such as times saved with too few decimals.
MAX_BAD_STAMP_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Run:
    """Frames are read on demand, in the order of their stamps. The ground truth is read only by `truth()`.

    A stereo run has a `right` camera, and `right_paths` holds its images by frame number. Some frames may lack one.
    """

    folder: Path
    camera: CameraModel
    world_frame_id: str
    stamps_ns: np.ndarray
    image_paths: list[Path]
    right: RightCamera | None = None
    right_paths: dict[int, Path] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def frame(self, index: int) -> Frame:
        image_bgr, right_path = (
            _read_fitting(self.image_paths[index], self.camera),
            self.right_paths.get(index % len(self)),
        )
        right_bgr = _read_fitting(right_path, self.right.camera) if self.right and right_path else None
        return Frame(int(self.stamps_ns[index]), image_bgr, right_bgr)

    def frames(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    @property
    def files(self) -> list[Path]:
        """All that the run is read from. Other files in its folder, such as an earlier report, are no part of it."""
        names = ("rgb.txt", "camera.yaml", "groundtruth.txt", "run.json", "rgb_right.txt", "camera_right.yaml")
        return [*(self.folder / name for name in names), *self.image_paths, *self.right_paths.values()]

    def holds(self, index: int) -> bool:
        """Whether that frame's image lies in the run's folder, with every link followed."""
        return Path(os.path.realpath(self.image_paths[index])).is_relative_to(self.folder.resolve())

    @property
    def has_truth(self) -> bool:
        return (self.folder / "groundtruth.txt").exists()

    def truth(self) -> Trajectory:
        poses, axes = self.priors()
        if axes < 6:
            raise InputError(
                f"{self.folder / 'groundtruth.txt'} lacks full rotations, so it can only anchor `train`'s map. "
                "Give full poses, as `seconds tx ty tz qx qy qz qw`."
            )
        return poses

    def priors(self) -> tuple[Trajectory, int]:
        """The ground truth, which may be partial; see `read_priors`."""
        if not self.has_truth:
            raise InputError(f"{self.folder} has no groundtruth.txt. Record or import the run with motion capture.")
        return read_priors(self.folder / "groundtruth.txt")


def is_run(path: Path) -> bool:
    return (path / "rgb.txt").is_file()


def guessed_camera(width: int, height: int) -> CameraModel:
    focal_px, centre = GUESSED_FOCAL_SHARE * max(width, height), ((width - 1) / 2, (height - 1) / 2)
    return CameraModel(width, height, focal_px, focal_px, *centre, "equidistant", (0.0,) * 4, UNCALIBRATED)


def is_guessed(camera: CameraModel) -> bool:
    return camera == guessed_camera(camera.width, camera.height)


def read_run(folder: Path, guess_lens: bool = False) -> Run:
    """With `guess_lens`, a run without a calibration gets a `guessed_camera`, and no right one."""
    if not is_run(folder):
        cause = "has no rgb.txt" if folder.is_dir() else "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}. Give a run: a folder that `capsule-pose import` or `simulate` wrote.")
    is_calibrated = (folder / "camera.yaml").exists()
    if not (is_calibrated or guess_lens):
        raise InputError(f"{folder} has no camera.yaml. Copy the camera's calibration there.")
    world_frame_id, names = _read_world_frame_id(folder / "run.json"), _read_index(folder / "rgb.txt")
    stamps_ns = sorted(names)
    paths = [folder / names[at] for at in stamps_ns]
    if not is_calibrated:
        height, width, _ = read_image(paths[0]).shape
        return Run(folder, guessed_camera(width, height), world_frame_id, np.array(stamps_ns, np.int64), paths)
    camera = read_camera(folder / "camera.yaml")
    return Run(folder, camera, world_frame_id, np.array(stamps_ns, np.int64), paths, *_read_right(folder, stamps_ns))


def _read_right(folder: Path, stamps_ns: list[int]) -> tuple[RightCamera | None, dict[int, Path]]:
    index, calibration = folder / "rgb_right.txt", folder / "camera_right.yaml"
    if not index.exists():
        return None, {}
    if not calibration.exists():
        raise InputError(
            f"{folder} has rgb_right.txt but no {calibration.name}. Copy the right camera's calibration there."
        )
    pairs = paired(((at, row) for row, at in enumerate(stamps_ns)), sorted(_read_index(index).items()))
    if not (paths := {row: folder / name for row, name in pairs if name}):
        raise unpaired_error(index)
    return read_right_camera(folder / "camera.yaml", calibration), paths


def _read_fitting(path: Path, camera: CameraModel) -> np.ndarray:
    image_bgr = read_image(path)
    check_fits(path, image_bgr, camera)
    return image_bgr


def write_run(
    folder: Path,
    camera: CameraModel,
    frames: Iterable[AnyFrame],
    truth: Trajectory | None,
    world_frame_id: str,
    suffix: str = ".jpg",
    right: RightCamera | None = None,
) -> int:
    """Streams the frames to disk and returns their number. `suffix` picks the format of those not yet encoded.

    With a `right` camera it is a stereo run, and some frames must have a right image. A guessed lens is not stored.
    """
    with whole(folder) as draft:
        eyes, count = ("rgb", "rgb_right") if right else ("rgb",), 0
        for eye in eyes:
            (draft / eye).mkdir(parents=True)
        with ExitStack() as stack:
            indexes = [stack.enter_context((draft / f"{eye}.txt").open("w")) for eye in eyes]
            for frame in parallel_map(partial(encoded, suffix=suffix), frames):
                check_length(folder, count + 1)
                for eye, index, data in zip(eyes, indexes, (frame.data, frame.right_data), strict=False):
                    if data:
                        name = f"{eye}/{count:06d}{suffix_of(data)}"
                        (draft / name).write_bytes(data)
                        index.write(f"{format_stamp(frame.stamp_ns)} {name}\n")
                count += 1
            if right and not indexes[1].tell():
                raise unpaired_error(f"the frames for {folder}")
        calibrations = format_stereo(camera, right) if right else (format_camera(camera),)
        for name, text in zip(("camera.yaml", "camera_right.yaml"), calibrations, strict=False):
            if not is_guessed(camera):
                (draft / name).write_text(text)
        notes = {"format_version": FORMAT_VERSION, "world_frame_id": world_frame_id}
        (draft / "run.json").write_text(json.dumps(notes) + "\n")
        if truth is not None:
            with (draft / "groundtruth.txt").open("w") as file:
                file.writelines(tum_lines(truth))
    return count


def check_length(path: Path, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"{path} is over the limit of {MAX_FRAMES:,} frames for a run. Split it into shorter runs.")


def _read_index(path: Path) -> dict[int, str]:
    """The images' names by stamp. A few lines with a bad stamp are left out, and the user is told."""
    table = Table(path, columns=2)
    lines: dict[tuple[int, str], int] = {}
    faults: dict[int, InputError] = {}
    for line, cells in table.rows():
        # An image's path may hold the separator, and Windows writes it with backslashes.
        name = table.separator.join(cells[1:]).strip().replace("\\", "/")
        if not name:
            raise table.error(line, "no image is named. Use `seconds path`")
        try:
            lines.setdefault((table.stamp_ns(line, cells[0]), name), line)
        except InputError as error:
            faults[line] = error
        check_length(path, len(lines) + len(faults))
    names: dict[int, str] = {}
    listed = list(lines.items())
    stamps_ns = np.array([stamp_ns for stamp_ns, _ in lines], np.int64)
    strays = stray_stamps(stamps_ns)
    if strays.any():
        strays &= ~_fills_a_place(stamps_ns)
    # Of two images with one time, the one that lies between its neighbours in the list comes first.
    bends_ns = np.abs(np.diff(stamps_ns.astype(float), 2, prepend=stamps_ns[:1], append=stamps_ns[-1:]))
    for row in np.argsort(bends_ns, kind="stable"):
        (stamp_ns, name), line = listed[row]
        if strays[row]:
            faults[line] = table.error(line, f"the time {stamp_ns / 1e9:.6f} is far from those around it. Correct it")
        elif names.setdefault(stamp_ns, name) != name:
            faults[line] = table.error(line, f"a second image for the time {stamp_ns / 1e9:.6f}. {table.REPEATED}")
    if faults:
        if len(names) < 2 or len(faults) > max(1, MAX_BAD_STAMP_SHARE * len(names)):
            raise faults[min(faults)]
        logging.getLogger(__name__).warning("%s Frames left out for a bad time: %d.", faults[min(faults)], len(faults))
    if not names:
        raise InputError(f"{path} lists no frames. It needs a line of `seconds path` for each image.")
    return names


def _fills_a_place(stamps_ns: np.ndarray) -> np.ndarray:
    """Marks stamps that the others leave room for. Such a line is only out of order, as in a list sorted by name."""
    distinct_ns, rows, counts = np.unique(stamps_ns, return_inverse=True, return_counts=True)
    steps = np.diff(distinct_ns.astype(float), prepend=-np.inf, append=np.inf)
    steps /= np.quantile(steps[1:-1], 0.5, method="lower")
    return ((counts == 1) & (steps[:-1] + steps[1:] > 1.5) & (np.minimum(steps[:-1], steps[1:]) < GAPS.gap_steps))[rows]


def _read_world_frame_id(path: Path) -> str:
    if not path.exists():
        return DEFAULT_WORLD_FRAME_ID
    try:
        notes = json.loads(read_text(path))
        version, frame_id = notes.get("format_version", 1), notes.get("world_frame_id", DEFAULT_WORLD_FRAME_ID)
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Correct it, or import the run again.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version!r}, not {FORMAT_VERSION}. Upgrade capsule_pose_ros.")
    if not isinstance(frame_id, str) or not re.fullmatch(r"\S+", frame_id):
        raise InputError(f"{path}: world_frame_id must be a name without blanks, such as `phantom`. Correct it.")
    return frame_id
