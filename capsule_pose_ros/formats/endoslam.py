"""A trajectory of the EndoSLAM data set: the folders `Frames` and `Poses`."""

import zipfile
from pathlib import Path
from typing import Any

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.numbered import NumberedFrames, numbered_images
from capsule_pose_ros.formats.pose_rows import is_pose

RATE_HZ = 20.0
COLUMNS = ("ImageFrame", "trans_x", "trans_y", "trans_z", "quot_x", "quot_y", "quot_z", "quot_w")


def is_endoslam(folder: Path) -> bool:
    return (folder / "Frames").is_dir()


def read_endoslam(folder: Path) -> NumberedFrames:
    """The poses are the robot arm's, in metres. There are not as many as frames, so they are joined on `ImageFrame`."""
    sheets = [path for path in (folder / "Poses").glob("*.xlsx") if not path.name.startswith(("~$", "."))]
    if len(sheets) != 1:
        raise InputError(
            f"{folder / 'Poses'} holds {len(sheets)} .xlsx files. It needs this trajectory's, and no other."
        )
    images = numbered_images(folder / "Frames", r"frame_?(\d+)\.(?:jpe?g|png)", "frame_000000.jpg")
    return NumberedFrames(images, _read_poses(sheets[0]), RATE_HZ)


def _read_poses(path: Path) -> dict[int, list[float]]:
    poses: dict[int, list[float]] = {}
    columns = None
    for line, cells in enumerate(_read_sheet(path), 1):
        if columns is None:
            labels = [str(cell).strip().lower() for cell in cells]
            if all(name.lower() in labels for name in COLUMNS):
                columns = [labels.index(name.lower()) for name in COLUMNS]
            continue
        values = [cells[column] if column < len(cells) else None for column in columns]
        try:
            number, *row = (float("nan" if value in (None, "") else value) for value in values)
            if is_pose(row):
                poses.setdefault(int(number), row)
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, row {line}: {error}. Correct or remove that row.") from None
    if not poses:
        raise InputError(
            f"{path} has no poses under the columns {', '.join(COLUMNS)}. Check that it is the right file."
        )
    return poses


def _read_sheet(path: Path) -> list[tuple[Any, ...]]:
    import openpyxl

    try:
        with path.open("rb") as file:
            return list(openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0].values)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError(f"{path} is damaged or is not an Excel workbook. Download it again.") from None
