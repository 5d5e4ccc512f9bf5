"""A sequence of the C3VD data set: `N_color.png` and `pose.txt`."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.numbered import NumberedFrames, numbered_images
from capsule_pose_ros.formats.table import Table

RATE_HZ = 30.0
# The data set's Olympus CF-HQ190L: a fit to its published omnidirectional polynomial, within 0.25 px up to 76 degrees.
CAMERA = CameraModel(
    1350, 1080, 767.61, 767.62, 678.545, 542.976, "equidistant", (-0.18564, -0.015638, 0.037261, -0.009103), "c3vd"
)
# Allows for matrices that were saved with three decimals.
_TOLERANCE = 0.01


def is_c3vd(folder: Path) -> bool:
    return (folder / "pose.txt").is_file() or any(folder.glob("*_color.png"))


def read_c3vd(folder: Path) -> NumberedFrames:
    """Row N of `pose.txt` is world_T_camera of frame N: a 4x4 matrix in millimetres, column by column."""
    table = Table(folder / "pose.txt", columns=16)
    rows = []
    for line, cells in table.rows():
        if len(cells) != 16:
            raise table.error(line, f"{len(cells)} values instead of a matrix's 16. Restore the file")
        matrix = np.reshape(table.numbers(line, cells), (4, 4)).T
        rotation = matrix[:3, :3]
        rigid = np.allclose(matrix[3], [0, 0, 0, 1]) and np.allclose(rotation @ rotation.T, np.eye(3), atol=_TOLERANCE)
        if not (rigid and np.isfinite(matrix).all() and np.linalg.det(rotation) > 0):
            raise table.error(line, "not a rigid transform written column by column. Restore the file")
        rows.append([*matrix[:3, 3] / 1000, *Rotation.from_matrix(rotation).as_quat()])
    images = numbered_images(folder, r"(\d+)_color\.png", "N_color.png")
    if max(images) >= len(rows):
        raise InputError(
            f"{table.path} has {len(rows)} poses, but the frames go up to {max(images)}. Restore the file."
        )
    return NumberedFrames(images, dict(enumerate(rows)), RATE_HZ)
