"""A stereo pair by ROS's conventions, which calibration files and CameraInfo messages share.

Each camera has a rotation R into a common, rectified orientation, and a projection P = K' [I | t]. Its position in the
left camera's rectified frame is -t, so the right camera's P[0, 3] is -fx' times the baseline.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, overload

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.camera_fields import read_fields
from capsule_pose_ros.formats.camera_yaml import format_camera, read_camera
from capsule_pose_ros.formats.image import AnyFrame, encoded

# In this time a capsule that turns at 1 rad/s moves its picture by 0.3 px, which would pass for a change of depth.
MAX_SKEW_NS = 2_000_000
# From two fibres side by side to a car's cameras. A baseline that was given in millimetres is longer.
BASELINE_RANGE_M = (0.0001, 0.9)
# Files round their matrices to a few decimals.
ROTATION_TOLERANCE = 0.002
_REMEDY = "Give both files of one stereo calibration, such as `capsule-pose calibrate camera` writes."

Left = TypeVar("Left")
Right = TypeVar("Right")


def read_right_camera(
    left_path: Path, right_path: Path, frame_size: Callable[[], tuple[int, int]] | None = None, rectified: bool = False
) -> RightCamera:
    """From the calibration files of both cameras. The other arguments are `read_camera`'s."""

    def place(path: Path) -> Pose:
        fields = read_fields(path)
        rotation = None if rectified else fields.numbers("rectificationmatrix", "r", "rectification")
        return rectified_T_camera(path, rotation, fields.numbers("projectionmatrix", "p", "projection"))

    camera = read_camera(right_path, frame_size, rectified)
    return checked_right_camera(right_path, camera, place(left_path).inverse() @ place(right_path))


def rectified_T_camera(source: object, rotation: ArrayLike | None, projection: ArrayLike | None) -> Pose:
    """From a camera's R and P, either of which may be absent or zero. `source` names it in errors."""
    r, p = (np.ravel([] if matrix is None else matrix).astype(float) for matrix in (rotation, projection))
    r, p = r if r.any() else np.eye(3).ravel(), p if p.any() else np.eye(3, 4).ravel()
    if len(p) != 12 or not np.isfinite(p).all() or min(p[0], p[5]) <= 0 or list(p[[4, 8, 9, 10]]) != [0, 0, 0, 1]:
        raise InputError(f"{source} needs the projection matrix [fx 0 cx Tx, 0 fy cy Ty, 0 0 1 0]. {_REMEDY}")
    turn, projecting = r.reshape(3, 3) if len(r) == 9 else np.zeros((3, 3)), p.reshape(3, 4)
    if not np.allclose(turn @ turn.T, np.eye(3), atol=ROTATION_TOLERANCE) or np.linalg.det(turn) < 0:
        raise InputError(f"{source} has a rectification matrix that is not a rotation. {_REMEDY}")
    return Pose(Rotation.from_matrix(turn).as_matrix(), -np.linalg.solve(projecting[:, :3], projecting[:, 3]))


def checked_right_camera(source: object, camera: CameraModel, left_T_right: Pose) -> RightCamera:
    baseline_m = float(np.linalg.norm(left_T_right.position_m))
    if not BASELINE_RANGE_M[0] <= baseline_m <= BASELINE_RANGE_M[1]:
        raise InputError(
            f"{source} puts the right camera {baseline_m:g} m from the left one. The fourth value of its projection "
            f"matrix must be -fx times the baseline in metres. {_REMEDY}"
        )
    return RightCamera(camera, left_T_right)


def stereo_matrices(left: CameraModel, right: RightCamera) -> list[tuple[np.ndarray, np.ndarray]]:
    """R and P of the left camera, then of the right one. Both rectified images get the left camera's focal lengths."""
    right_T_left, pinhole = right.left_T_right.inverse(), left.matrix
    pinhole[0, 1] = 0.0
    lens, size = (pinhole, np.zeros(5)), (left.width, left.height)
    rotations = cv2.stereoRectify(*lens, *lens, size, right_T_left.rotation, right_T_left.position_m[:, None])[:2]
    shifts_m = np.zeros(3), np.round(rotations[1] @ right_T_left.position_m, 12) + 0.0
    return [(r, pinhole @ np.column_stack([np.eye(3), t])) for r, t in zip(rotations, shifts_m, strict=True)]


def format_stereo(left: CameraModel, right: RightCamera) -> tuple[str, str]:
    """The calibration files of the left camera and of the right one."""
    left_matrices, right_matrices = stereo_matrices(left, right)
    return format_camera(left, *left_matrices), format_camera(right.camera, *right_matrices)


def right_calibration_path(left_path: Path) -> Path:
    """Where the right camera's file lies: `camera_right.yaml` beside `camera.yaml`, `right.yaml` beside `left.yaml`."""
    stem, count = re.subn(r"(?<![a-z])left(?![a-z])", "right", left_path.stem)
    return left_path.with_stem(stem if count else f"{stem}_right")


def paired(
    lefts: Iterable[tuple[int, Left]], rights: Iterable[tuple[int, Right]]
) -> Iterator[tuple[Left, Right | None]]:
    """Each left value, with the right one that was taken at the same time. Both streams hold rising stamps."""
    rights = iter(rights)
    right = next(rights, None)
    for stamp_ns, left in lefts:
        while right and right[0] < stamp_ns - MAX_SKEW_NS:
            right = next(rights, None)
        yield left, right[1] if right and right[0] <= stamp_ns + MAX_SKEW_NS else None


@overload
def with_right(lefts: Iterable[Frame], rights: Iterable[Frame]) -> Iterator[Frame]: ...
@overload
def with_right(lefts: Iterable[AnyFrame], rights: Iterable[AnyFrame]) -> Iterator[AnyFrame]: ...
def with_right(lefts: Iterable[AnyFrame], rights: Iterable[AnyFrame]) -> Iterator[AnyFrame]:
    """The left camera's frames, each with the right one's of that time. Compressed images stay as they are."""
    for left, right in paired(((each.stamp_ns, each) for each in lefts), ((each.stamp_ns, each) for each in rights)):
        if right is None:
            yield left
        elif isinstance(left, Frame) and isinstance(right, Frame):
            yield replace(left, right_bgr=right.image_bgr)
        else:
            yield replace(encoded(left), right_data=encoded(right).data)


def halves(frame: Frame) -> Frame:
    """Of a frame that holds the left camera's image and the right one's side by side."""
    width = frame.image_bgr.shape[1] // 2
    return Frame(frame.stamp_ns, frame.image_bgr[:, :width].copy(), frame.image_bgr[:, -width:].copy())


def check_as_many(left: Path, left_count: int, right: Path, right_count: int) -> None:
    """Images that have no times are paired by their order."""
    if left_count != right_count:
        raise InputError(f"{left} has {left_count} images, and {right} has {right_count}. Keep only whole pairs.")


def unpaired_error(source: object) -> InputError:
    return InputError(
        f"No right image of {source} was taken within {MAX_SKEW_NS / 1e6:g} ms of a left one. Trigger both cameras "
        "together and stamp their images alike, or leave the right camera out."
    )
