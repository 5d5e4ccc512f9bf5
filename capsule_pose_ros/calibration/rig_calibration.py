"""`calibrate rig`: from a recording of the board and the markers to a rig file and a report."""

from pathlib import Path

import numpy as np

from capsule_pose_ros.calibration.board_detection import BoardDetections
from capsule_pose_ros.calibration.board_poses import locate_board
from capsule_pose_ros.calibration.board_recording import BoardRecording
from capsule_pose_ros.calibration.hand_eye import HandEye, solve_hand_eye
from capsule_pose_ros.calibration.intrinsics import LENS_FIT
from capsule_pose_ros.calibration.tracker import PoseFile
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import check_output, whole
from capsule_pose_ros.formats.bag_mocap import read_bag_mocap
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.rig import MAX_LATENCY_S, Rig, format_rig

# The phantom's resting pose is its mean over the recording's last seconds.
RESTING_NS = 3_000_000_000


def calibrate_rig(
    recording: BoardRecording, out: Path, calibration: Path | None, pose_topic: str | None, poses: PoseFile | None
) -> str:
    """Writes the rig only if it passes its checks, and returns the report. The markers are in the bag or `poses`."""
    check_output(out, inputs=[recording.path, calibration, poses.path if poses else None])
    bag = (
        BagRun(recording.path, None, recording.image_topic, calibration=calibration) if is_bag(recording.path) else None
    )
    if not (bag or poses):
        raise InputError(
            f"{recording.path} is not a bag. Give one from `record`, or the tracker's file with --poses (or --motive)."
        )
    marker, phantom = poses.bodies() if poses else read_bag_mocap(recording.path, pose_topic)
    camera = bag.recorded_camera if bag else None
    if calibration and not bag:
        camera = read_camera(calibration, recording.frame_size)
    if camera is None:
        raise InputError(f"{recording.path} holds no camera calibration. Give one with --calibration.")
    detections = recording.detections(timed=True)
    with recording.named_in_errors():
        result = solve_hand_eye(_board_poses(camera, detections), marker, None if poses else 0.75 * MAX_LATENCY_S)
    # Two files share no clock, so their offset says nothing about the live camera's latency.
    latency_ns = result.solution.latency_ns + bag.applied_latency_ns if bag and not poses else None
    resting = phantom.select(phantom.stamps_ns > phantom.stamps_ns[-1] - RESTING_NS).mean() if phantom else None
    rig = Rig(result.solution.marker_T_camera, latency_ns or 0, resting)
    held_out = {"position_mm": result.held_out[0] * 1e3, "rotation_deg": np.degrees(result.held_out[1])}
    with whole(out) as draft:
        draft.write_text(format_rig(rig, {name: round(float(value), 3) for name, value in held_out.items()}))
    return f"{_describe(rig, result, latency_ns is not None)}\nWrote {out}"


def _board_poses(camera: CameraModel, detections: BoardDetections) -> Trajectory:
    if detections.size != (camera.width, camera.height):
        size = "x".join(map(str, detections.size))
        raise InputError(f"The frames are {size}, the calibration {camera.width}x{camera.height}. Give this camera's.")
    poses = locate_board(camera, detections.corners_px)
    usual_px = np.median(poses.rms_px)
    if not np.degrees(usual_px / camera.fx) <= LENS_FIT.max_residual_deg:
        raise InputError(f"The calibration misses the board's corners by {usual_px:.1f} px. Calibrate this camera.")
    boards = Trajectory(detections.stamps_ns, poses.positions, poses.rotations.as_quat())
    return boards.select(poses.rms_px < LENS_FIT.outlier_ratio * usual_px)


def _describe(rig: Rig, result: HandEye, has_latency: bool) -> str:
    def pose(a_T_b: Pose) -> str:
        (x, y, z), angle_deg = a_T_b.position_m * 1e3, np.degrees(np.linalg.norm(a_T_b.rotvec_rad))
        return f"{x:.2f} {y:.2f} {z:.2f} mm, turned by {angle_deg:.2f} deg"

    position_m, rotation_rad, latency_s = result.uncertainty
    phantom = pose(rig.mocap_T_phantom) if rig.mocap_T_phantom else "it has no body, so the world is the mocap's"
    latency = f"{rig.camera_latency_ns / 1e6:.1f} ms (+/- {latency_s * 1e3:.1f} ms)"
    return (
        f"{result.views} frames show the board while the markers are tracked.\n"
        f"Marker to camera:  {pose(rig.marker_T_camera)} "
        f"(+/- {position_m * 1e3:.2f} mm, {np.degrees(rotation_rad):.2f} deg)\n"
        f"Mocap to phantom:  {phantom}\n"
        f"Camera latency:    {latency if has_latency else 'not measured; calibrate from a `record` bag for live use'}\n"
        f"Board's squares:   {result.solution.square_m * 1e3:.3f} mm, as the mocap measures them\n"
        f"Held out:          {result.held_out[0] * 1e3:.2f} mm and {np.degrees(result.held_out[1]):.2f} deg (median), "
        f"of which noise gives {result.noise[0] * 1e3:.2f} mm and {np.degrees(result.noise[1]):.2f} deg"
    )
