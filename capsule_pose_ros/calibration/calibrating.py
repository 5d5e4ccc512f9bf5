"""From a recording of the board to a calibration file and a report: the two `calibrate` commands."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from capsule_pose_ros.calibration.board_poses import locate_board
from capsule_pose_ros.calibration.hand_eye import HandEye, solve_hand_eye
from capsule_pose_ros.calibration.intrinsics import MAX_RESIDUAL_DEG, OUTLIER_RATIO, calibrate_lens
from capsule_pose_ros.calibration.sightings import Sightings, sight_board
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.atomic import refuse_existing, whole
from capsule_pose_ros.formats.bag_run import BagRun, read_bag_mocap
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.camera_yaml import format_camera, read_camera
from capsule_pose_ros.formats.image import deinterlaced, read_image
from capsule_pose_ros.formats.motive import read_motive, z_up_T_world
from capsule_pose_ros.formats.rig import MAX_LATENCY_S, Rig, format_rig
from capsule_pose_ros.formats.run import is_run, read_run
from capsule_pose_ros.formats.video import Video

MAX_FRAMES = 30_000
# More frames than this add nothing to a lens calibration.
LENS_FRAMES = 400
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
# The phantom's resting pose is its mean over the recording's last seconds.
RESTING_NS = 3_000_000_000


@dataclass(frozen=True)
class Footage:
    """A bag, a video file, a run or a folder of images."""

    path: Path
    image_topic: str | None = None
    deinterlace: bool = False

    def sightings(self, at_most: int = MAX_FRAMES) -> Sightings:
        frames, count = self._frames()
        if count > MAX_FRAMES:
            raise InputError(f"{self.path} has {count} frames, over the limit of {MAX_FRAMES}. One minute is enough.")
        shown = tqdm(frames, "Finding the board", count, False, unit="frame", disable=None)
        picked: Iterable[Frame] = islice(shown, 0, MAX_FRAMES, max(count // at_most, 1))
        if self.deinterlace:
            picked = (Frame(frame.stamp_ns, deinterlaced(frame.image_bgr)) for frame in picked)
        return sight_board(picked, self.path)

    def _frames(self) -> tuple[Iterator[Frame], int]:
        if is_run(self.path):
            run = read_run(self.path)
            return run.frames(), len(run)
        if is_bag(self.path):
            bag = BagRun(self.path, image_topic=self.image_topic)
            return bag.frames(), len(bag)
        if not self.path.is_dir():
            video = Video(self.path)
            return video.frames(), video.listed_frames
        files = sorted(file for file in self.path.glob("[!.]*") if file.suffix.lower() in IMAGE_SUFFIXES)
        if not files:
            raise InputError(f"{self.path} is neither a bag nor a folder of images. Check the path.")
        return (Frame(number, read_image(file)) for number, file in enumerate(files)), len(files)


@dataclass(frozen=True)
class MocapOptions:
    """Where the markers' poses are: in the bag, or in the Motive CSV that goes with a video."""

    pose_topic: str | None = None
    motive: Path | None = None
    body: str | None = None
    phantom_body: str | None = None
    up_axis: str = "y"
    units: str | None = None

    def read(self, footage: Path) -> tuple[Trajectory, Trajectory | None]:
        if self.motive is None:
            if not is_bag(footage):
                raise InputError(f"{footage} is not a bag. Give one from `record`, or a video and --motive CSV.")
            if self.body or self.phantom_body:
                raise InputError("--body and --phantom-body are for --motive. Choose a bag's body with --pose-topic.")
            return read_bag_mocap(footage, self.pose_topic)
        take, z_up = self.motive, z_up_T_world(self.up_axis)
        marker = read_motive(take, self.body, self.units).transformed(z_up)
        return marker, read_motive(take, self.phantom_body, self.units).transformed(z_up) if self.phantom_body else None


def calibrate_camera(footage: Footage, out: Path, lens: str = "auto") -> str:
    """Writes the calibration only if it passes its checks, and returns the report."""
    refuse_existing(out)
    sightings = footage.sightings(LENS_FRAMES)
    with _about(footage):
        result = calibrate_lens(sightings, lens)
    camera = result.camera
    with whole(out) as draft:
        draft.write_text(format_camera(camera))
    return (
        f"Board found in {len(sightings.stamps_ns)} of {sightings.frames_searched} frames searched.\n"
        f"Lens:      {camera.distortion_model}, {camera.width}x{camera.height}, focal {camera.fx:.1f} {camera.fy:.1f}, "
        f"centre {camera.cx:.1f} {camera.cy:.1f} (+/- {2 * result.uncertainty_px:.2f} px)\n"
        f"Fitted:    {result.rms_px:.2f} px RMS on {result.views} views\n"
        f"Held out:  {result.held_out_rms_px:.2f} px RMS, the median of {result.held_out_views} views\n"
        f"Wrote {out}"
    )


def calibrate_rig(footage: Footage, out: Path, calibration: Path | None, mocap: MocapOptions) -> str:
    """Writes the rig only if it passes its checks, and returns the report."""
    refuse_existing(out)
    marker, phantom = mocap.read(footage.path)
    bag = BagRun(footage.path, image_topic=footage.image_topic) if is_bag(footage.path) else None
    camera = read_camera(calibration) if calibration else bag.recorded_camera if bag else None
    if camera is None:
        raise InputError(f"{footage.path} holds no camera calibration. Give one with --calibration.")
    sightings = footage.sightings()
    with _about(footage):
        result = solve_hand_eye(_board_poses(camera, sightings), marker, None if mocap.motive else 0.75 * MAX_LATENCY_S)
    # A video and a CSV share no clock, so their offset says nothing about the live camera's latency.
    latency_ns = result.mounting.latency_ns + bag.applied_latency_ns if bag and not mocap.motive else None
    rig = Rig(result.mounting.marker_T_camera, latency_ns or 0, _resting_pose(phantom) if phantom else None)
    held_out = {"position_mm": result.held_out[0] * 1e3, "rotation_deg": np.degrees(result.held_out[1])}
    with whole(out) as draft:
        draft.write_text(format_rig(rig, {name: round(float(value), 3) for name, value in held_out.items()}))
    return f"{_describe(rig, result, latency_ns is not None)}\nWrote {out}"


@contextmanager
def _about(footage: Footage) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{footage.path}: {error}") from None


def _board_poses(camera: CameraModel, sightings: Sightings) -> Trajectory:
    if sightings.size != (camera.width, camera.height):
        size = "x".join(map(str, sightings.size))
        raise InputError(f"The frames are {size}, the calibration {camera.width}x{camera.height}. Give this camera's.")
    poses = locate_board(camera, sightings.corners_px)
    usual_px = np.median(poses.rms_px)
    if not np.degrees(usual_px / camera.fx) <= MAX_RESIDUAL_DEG:
        raise InputError(f"The calibration misses the board's corners by {usual_px:.1f} px. Calibrate this camera.")
    boards = Trajectory(sightings.stamps_ns, poses.positions, poses.rotations.as_quat())
    return boards.select(poses.rms_px < OUTLIER_RATIO * usual_px)


def _resting_pose(phantom: Trajectory) -> Pose:
    last = phantom.select(phantom.stamps_ns > phantom.stamps_ns[-1] - RESTING_NS)
    return Pose(last.rotations.mean().as_matrix(), last.positions_m.mean(axis=0))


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
        f"Board's squares:   {result.mounting.square_m * 1e3:.3f} mm, as the mocap measures them\n"
        f"Held out:          {result.held_out[0] * 1e3:.2f} mm and {np.degrees(result.held_out[1]):.2f} deg (median)"
    )
