"""`calibrate camera`: finds the lens from a recording of the board."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from capsule_pose_ros.calibration.board_detection import BoardDetections
from capsule_pose_ros.calibration.board_poses import NUDGE, locate_board
from capsule_pose_ros.calibration.board_recording import BoardRecording
from capsule_pose_ros.core.camera import DISTORTION_LENGTHS, CameraModel, check_lens
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.sampling import farthest_rows
from capsule_pose_ros.formats.atomic import check_output, whole
from capsule_pose_ros.formats.camera_yaml import format_camera

LENSES = {"pinhole": ["plumb_bob"], "fisheye": ["equidistant"], "auto": ["plumb_bob", "equidistant"]}
# More frames than this add nothing to a lens calibration.
LENS_FRAMES = 400
REMEDY = "Film the board tilted by about 30 degrees in every direction, and in every part of the picture."


class LensSettings(NamedTuple):
    """Which views calibrate a lens, and when the result is refused."""

    # A pinhole model fits the middle of a fisheye well enough to pass, and is far off at its rim. So `auto` tries
    # both, and takes the fisheye if it leaves at most this share of the pinhole's held-out error.
    fisheye_gain: float = 0.9
    # The views that differ most carry the fit, and more would only slow it.
    max_views: int = 60
    # The recording is cut into this many stretches, and every fourth one is held out.
    stretches: int = 12
    # A view this many times worse than the median is blurred or misread.
    outlier_ratio: float = 2.5
    # A board that is never tilted cannot tell the focal length from its distance.
    min_tilt_spread_deg: float = 3.0
    # Corners must come this far from the centre towards each edge, as a share of the picture's shorter half-side.
    min_reach: float = 0.6
    # Errors are judged as angles, so that the limits hold at any resolution.
    max_residual_deg: float = 0.3
    max_uncertainty_deg: float = 0.3


LENS_FIT = LensSettings()


@dataclass(frozen=True)
class LensCalibration:
    """`uncertainty_px` is the largest standard deviation among the focal lengths and the principal point."""

    camera: CameraModel
    views: int
    rms_px: float
    held_out_views: int
    held_out_rms_px: float
    uncertainty_px: float


def calibrate_camera(recording: BoardRecording, out: Path, lens: str = "auto") -> str:
    """Writes the calibration only if it passes its checks, and returns the report."""
    check_output(out, inputs=[recording.path])
    detections = recording.detections(LENS_FRAMES)
    result = checked_lens(recording, detections, lens)
    with whole(out) as draft:
        draft.write_text(format_camera(result.camera))
    return f"{lens_report(detections, result, result.camera)}\nWrote {out}"


def checked_lens(recording: BoardRecording, detections: BoardDetections, lens: str) -> LensCalibration:
    with recording.named_in_errors():
        result = calibrate_lens(detections, lens)
    check_lens(f"The lens that fits {recording.path}", result.camera)
    return result


def lens_report(detections: BoardDetections, result: LensCalibration, camera: CameraModel) -> str:
    return (
        f"Board found in {len(detections.stamps_ns)} of {detections.frames_searched} frames searched.\n"
        f"Lens:      {camera.distortion_model}, {camera.width}x{camera.height}, focal {camera.fx:.1f} {camera.fy:.1f}, "
        f"centre {camera.cx:.1f} {camera.cy:.1f} (+/- {2 * result.uncertainty_px:.2f} px)\n"
        f"Fitted:    {result.rms_px:.2f} px RMS on {result.views} views\n"
        f"Held out:  {result.held_out_rms_px:.2f} px RMS, the median of {result.held_out_views} views"
    )


def lens_values(camera: CameraModel) -> np.ndarray:
    """What is fitted. Higher radial terms would fit noise, and bend the picture's corners, which no board reaches."""
    terms = 3 if camera.distortion_model == "equidistant" else 4
    return np.array([camera.fx, camera.fy, camera.cx, camera.cy, *camera.distortion[:terms]])


def with_values(camera: CameraModel, values: np.ndarray) -> CameraModel:
    fx, fy, cx, cy, *distortion = values.tolist()
    distortion += [0.0] * (len(camera.distortion) - len(distortion))
    return replace(camera, fx=fx, fy=fy, cx=cx, cy=cy, distortion=tuple(distortion))


def calibrate_lens(detections: BoardDetections, lens: str = "auto") -> LensCalibration:
    """Fits without the held-out views and checks on them; only then fits on all. That check decides `auto`."""
    corners_px, (width, height) = detections.corners_px, detections.size
    held_out = np.arange(len(corners_px)) * LENS_FIT.stretches // len(corners_px) % 4 == 2
    seen_px, unseen_px = _varied(corners_px[~held_out]), _varied(corners_px[held_out])
    _check_reach(corners_px, width, height)
    trials = [_fit(_first_guess(seen_px, width, height, model), seen_px)[0] for model in LENSES[lens]]
    residuals_px = [float(np.median(locate_board(trial, unseen_px).rms_px)) for trial in trials]
    best = -1 if residuals_px[-1] < LENS_FIT.fisheye_gain * residuals_px[0] else 0
    trial, held_out_rms_px = trials[best], residuals_px[best]

    poses = locate_board(trial, corners_px)
    sharp = poses.rms_px < LENS_FIT.outlier_ratio * np.median(poses.rms_px)
    tilt_deg = np.degrees(np.linalg.svd(np.cov(poses.rotations.apply([0, 0, 1])[sharp].T))[1][1] ** 0.5)
    if not tilt_deg >= LENS_FIT.min_tilt_spread_deg:
        raise InputError(f"The board's tilt varies by only {tilt_deg:.1f} degrees about one of its axes. {REMEDY}")
    views_px = _varied(corners_px[sharp])
    camera, rms_px, uncertainty_px = _fit(trial, views_px)
    if not np.degrees(held_out_rms_px / camera.fx) <= LENS_FIT.max_residual_deg:
        raise InputError(
            f"The lens model misses held-out corners by {held_out_rms_px:.2f} px. Check that the board is flat, "
            "move more slowly, and leave --lens out."
        )
    if not np.degrees(uncertainty_px / camera.fx) <= LENS_FIT.max_uncertainty_deg:
        raise InputError(f"The views leave the focal length or centre uncertain by {uncertainty_px:.1f} px. {REMEDY}")
    return LensCalibration(camera, len(views_px), rms_px, len(unseen_px), held_out_rms_px, uncertainty_px)


def _varied(corners_px: np.ndarray) -> np.ndarray:
    return corners_px[farthest_rows(corners_px.reshape(len(corners_px), -1), LENS_FIT.max_views)]


def _check_reach(corners_px: np.ndarray, width: int, height: int) -> None:
    """The shorter side sets the scale, so that a round picture on a wide frame can pass."""
    x, y = (corners_px.reshape(-1, 2) - [width / 2, height / 2]).T / (min(width, height) / 2)
    reaches = {"left": -x.min(), "right": x.max(), "top": -y.min(), "bottom": y.max()}
    if missed := [side for side, reach in reaches.items() if reach < LENS_FIT.min_reach]:
        raise InputError(f"The board never comes near the picture's {' or '.join(missed)} edge. {REMEDY}")


def _first_guess(corners_px: np.ndarray, width: int, height: int, model: str) -> CameraModel:
    """The distortion-free lens that fits best, from very wide to narrow."""
    centre, distortion = ((width - 1) / 2, (height - 1) / 2), (0.0,) * DISTORTION_LENGTHS[model]
    focals_px = max(width, height) * np.geomspace(0.3, 2.0, 8)
    cameras = [CameraModel(width, height, f, f, *centre, model, distortion) for f in focals_px]
    return min(cameras, key=lambda camera: float(np.mean(locate_board(camera, corners_px[:15]).rms_px)))


def _fit(start: CameraModel, corners_px: np.ndarray) -> tuple[CameraModel, float, float]:
    """The lens, its residual and its uncertainty. The board's poses are solved anew for each lens that is tried."""
    poses, lens = locate_board(start, corners_px), partial(with_values, start)

    def errors_px(values: np.ndarray) -> np.ndarray:
        return locate_board(lens(values), corners_px, poses).errors_px.ravel()

    def jacobian(values: np.ndarray) -> np.ndarray:
        nonlocal poses
        poses = locate_board(lens(values), corners_px, poses)
        nudged = np.stack([lens(values + step).project(poses.points) for step in NUDGE * np.eye(len(values))], axis=-1)
        by_lens = (nudged - lens(values).project(poses.points)[..., None]).reshape(len(nudged), -1, len(values)) / NUDGE
        # What a change of pose can make up for says nothing about the lens.
        return (by_lens - poses.jacobians @ (np.linalg.pinv(poses.jacobians) @ by_lens)).reshape(-1, len(values))

    result = least_squares(errors_px, lens_values(start), jacobian, x_scale="jac", ftol=1e-6, max_nfev=60)
    variance = np.mean(result.fun**2)
    deviations = np.sqrt(variance * (np.linalg.pinv(result.jac, rcond=1e-15) ** 2).sum(axis=1))
    return lens(result.x), float(np.sqrt(2 * variance)), float(deviations[:4].max())
