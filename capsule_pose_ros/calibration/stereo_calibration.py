"""`calibrate camera` for a stereo capsule: both lenses, and the right camera's pose in the left one's frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from capsule_pose_ros.calibration.board_detection import MIN_DETECTIONS, BoardDetections
from capsule_pose_ros.calibration.board_poses import CORNERS, locate_board
from capsule_pose_ros.calibration.board_recording import BoardRecording
from capsule_pose_ros.calibration.intrinsics import (
    LENS_FIT,
    LENS_FRAMES,
    checked_lens,
    lens_report,
    lens_values,
    with_values,
)
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.sampling import farthest_rows
from capsule_pose_ros.formats.atomic import check_output, together
from capsule_pose_ros.formats.stereo import checked_right_camera, format_stereo, right_calibration_path

# The pair may miss the corners by this many times what each lens does alone. Cameras that fire apart miss by more.
MAX_RESIDUAL_RATIO = 2.0
MIN_RESIDUAL_PX = 0.1


class PairFit(NamedTuple):
    """Lengths are in squares of the board."""

    left: CameraModel
    right: CameraModel
    left_T_right: Pose
    views: int
    rms_px: float


def calibrate_stereo(recording: BoardRecording, out: Path, square_m: float, lens: str = "auto") -> str:
    """Writes `out` and the right camera's file beside it, or neither, and returns the report."""
    paths = [out, right_calibration_path(out)]
    for path in paths:
        check_output(path, inputs=[recording.path])
    detections = [recording.detections(LENS_FRAMES, eye=eye) for eye in ("left", "right")]
    lenses = [checked_lens(recording, each, lens) for each in detections]
    with recording.named_in_errors():
        fit = fit_pair(lenses[0].camera, lenses[1].camera, detections[0], detections[1])
    left_T_right = Pose(fit.left_T_right.rotation, fit.left_T_right.position_m * square_m)
    right = checked_right_camera(f"The calibration of {recording.path}", fit.right, left_T_right)
    with together(paths) as drafts:
        for draft, text in zip(drafts, format_stereo(fit.left, right), strict=True):
            draft.write_text(text)
    x, y, z = 1e3 * left_T_right.position_m
    return (
        f"Left camera. {lens_report(detections[0], lenses[0], fit.left)}\n"
        f"Right camera. {lens_report(detections[1], lenses[1], fit.right)}\n"
        f"Baseline:  {np.linalg.norm([x, y, z]):.3f} mm (x {x:.3f}, y {y:.3f}, z {z:.3f}), "
        f"turned by {np.degrees(np.linalg.norm(left_T_right.rotvec_rad)):.2f} degrees\n"
        f"Together:  {fit.rms_px:.2f} px RMS on {fit.views} pairs\n"
        f"Wrote {paths[0]} and {paths[1]}"
    )


def fit_pair(left: CameraModel, right: CameraModel, left_seen: BoardDetections, right_seen: BoardDetections) -> PairFit:
    """Refines both lenses with the pose, as an error of a tenth of a pixel between them would bias every depth."""
    _, left_rows, right_rows = np.intersect1d(left_seen.stamps_ns, right_seen.stamps_ns, return_indices=True)
    if len(left_rows) < MIN_DETECTIONS:
        raise InputError(
            f"Both cameras show the board at once in {len(left_rows)} frames, and {MIN_DETECTIONS} are needed. "
            "Hold it farther away."
        )
    corners_px = np.stack([left_seen.corners_px[left_rows], right_seen.corners_px[right_rows]])
    alone = [locate_board(camera, each) for camera, each in zip((left, right), corners_px, strict=True)]
    worse_px = np.maximum(alone[0].rms_px, alone[1].rms_px)
    rows = np.flatnonzero(worse_px < LENS_FIT.outlier_ratio * np.median(worse_px))
    rows = rows[farthest_rows(corners_px[0, rows].reshape(len(rows), -1), LENS_FIT.max_views)]
    turn = (alone[1].rotations[rows] * alone[0].rotations[rows].inv()).mean()
    shift = np.median(alone[1].positions[rows] - turn.apply(alone[0].positions[rows]), axis=0)
    shared = np.concatenate([turn.as_rotvec(), shift, lens_values(left), lens_values(right)])
    boards = np.hstack([alone[0].rotations[rows].as_rotvec(), alone[0].positions[rows]])

    def unpacked(values: np.ndarray) -> tuple[CameraModel, CameraModel, Pose]:
        own, other = np.split(values[6 : len(shared)], [len(lens_values(left))])
        return with_values(left, own), with_values(right, other), Pose.from_rotvec(values[3:6], values[:3])

    def errors_px(values: np.ndarray) -> np.ndarray:
        (first, second, right_T_left), poses = unpacked(values), values[len(shared) :].reshape(-1, 6)
        points = CORNERS @ Rotation.from_rotvec(poses[:, :3]).as_matrix().transpose(0, 2, 1) + poses[:, None, 3:]
        pixels = np.stack([first.project(points), second.project(right_T_left.apply(points))])
        return (pixels - corners_px[:, rows]).swapaxes(0, 1).ravel()

    # Each view's errors depend on the shared values, and on its own board's pose.
    by_board = np.kron(np.eye(len(rows), dtype=bool), np.ones((4 * len(CORNERS), 6), bool))
    sparsity = np.hstack([np.ones((len(by_board), len(shared)), bool), by_board])
    result = least_squares(
        errors_px, [*shared, *boards.ravel()], jac_sparsity=sparsity, x_scale="jac", ftol=1e-5, max_nfev=30
    )
    rms_px, alone_px = np.sqrt(2 * np.mean(result.fun**2)), np.sqrt(np.mean(worse_px[rows] ** 2))
    if not rms_px <= max(MAX_RESIDUAL_RATIO * alone_px, MIN_RESIDUAL_PX):
        raise InputError(
            f"As a pair the cameras miss the corners by {rms_px:.2f} px, and each alone by {alone_px:.2f} px. "
            "Check that they are fixed to each other, and take their frames at the same instants."
        )
    left, right, right_T_left = unpacked(result.x)
    return PairFit(left, right, right_T_left.inverse(), len(rows), float(rms_px))
