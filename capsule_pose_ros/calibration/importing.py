"""Turns a recording into a run: the camera's own pose, on the images' clock, with each part of a rig applied once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import c3vd, endoslam
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.image import EncodedFrame, check_fits, decode_compressed
from capsule_pose_ros.formats.interlacing import deinterlaced
from capsule_pose_ros.formats.motive import Take
from capsule_pose_ros.formats.progress import progress
from capsule_pose_ros.formats.rig import Rig, load_rig, read_rig
from capsule_pose_ros.formats.run import check_length, is_run, write_run
from capsule_pose_ros.formats.video import Video
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID

_BODY_T_CAMERA = {"link": LINK_T_OPTICAL, "optical": Pose.identity()}


@dataclass(frozen=True)
class ImportOptions:
    """The options of `capsule-pose import`."""

    calibration: Path | None = None
    rig: Path | None = None
    pose_frame: str | None = None
    body: str | None = None
    deinterlace: bool = False
    image_topic: str | None = None
    pose_topic: str | None = None
    take: Take | None = None
    offset: float | None = None


@dataclass(frozen=True, eq=False)
class _Content:
    """`suffix` is the format for frames that come as pixels. `notes` tell the user what was chosen for them."""

    camera: CameraModel
    frames: Iterable[Frame | EncodedFrame]
    listed_frames: int
    truth: Trajectory | None
    world_frame_id: str = DEFAULT_WORLD_FRAME_ID
    suffix: str = ".png"
    notes: list[str] = field(default_factory=list)


def import_run(source: Path, out: Path, options: ImportOptions) -> str:
    """Writes the run, whole or not at all, and returns a summary for the user."""
    check_output(out)
    content = _read(source, options)
    check_length(source, content.listed_frames)
    stamps_ns: list[int] = []

    def posed() -> int:
        return int(content.truth.interpolate(np.array(stamps_ns))[1].sum()) if content.truth else 0

    def frames() -> Iterator[Frame | EncodedFrame]:
        for frame in progress(content.frames, "Importing", content.listed_frames):
            stamps_ns.append(frame.stamp_ns)
            yield _deinterlace(frame) if options.deinterlace else frame
        if content.truth is not None and not posed():
            raise InputError(
                f"No frame of {source} falls at a time that has a pose. Check that the images and the motion capture "
                "were stamped by one clock, and that the bodies were tracked."
            )

    count = write_run(out, content.camera, frames(), content.truth, content.world_frame_id, content.suffix)
    lines = [f"{out}: {count} frames over {(stamps_ns[-1] - stamps_ns[0]) / 1e9:.1f} s, {posed()} with ground truth."]
    if count < content.listed_frames:
        lines.append(f"{content.listed_frames - count} frames were missing, damaged or out of order, and are left out.")
    return "\n".join(lines + content.notes)


def _read(source: Path, options: ImportOptions) -> _Content:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if is_run(source):
        raise InputError(f"{source} is a run already. Use it as it is.")
    if source.is_file() and not is_bag(source):
        return _read_video(source, options)
    if options.take or options.offset is not None:
        raise InputError(f"--motive and --offset are for a video file, which {source} is not. Leave them out.")
    if is_bag(source):
        return _read_bag(source, options)
    if c3vd.is_c3vd(source):
        sequence, camera = c3vd.read_c3vd(source), _camera(source, options, c3vd.CAMERA)
        options = replace(options, pose_frame=options.pose_frame or "optical")
    elif endoslam.is_endoslam(source):
        sequence, camera = endoslam.read_endoslam(source), _camera(source, options)
    else:
        raise InputError(
            f"{source} is not a bag, and has neither EndoSLAM's Frames folder nor C3VD's pose.txt. "
            "Give the folder of one recording."
        )
    content = _Content(camera, sequence.frames(camera), len(sequence.images), None)
    if options.pose_frame == "none":
        return content
    rig = _rig(source, options)
    return replace(content, truth=rig.camera_trajectory(sequence.trajectory()), world_frame_id=rig.world_frame_id)


def _read_bag(path: Path, options: ImportOptions) -> _Content:
    rig = load_rig(options.rig)
    camera = read_camera(options.calibration) if options.calibration else None
    mounting = _BODY_T_CAMERA.get(options.pose_frame or "")
    bag = BagRun(path, rig, options.image_topic, options.pose_topic, options.body, camera, mounting)
    content = _Content(bag.camera, bag.stored_frames(), len(bag), None, notes=[f"Images: {bag.image_topic}."])
    if options.pose_frame == "none" or not (rig or bag.has_poses):
        return content
    truth = bag.truth()
    meaning = "optical frame" if options.pose_frame == "optical" else "capsule_link"
    notes = [*content.notes, f"Poses: {bag.pose_topic}, taken as those of the {'markers' if rig else meaning}."]
    if rig and rig.mocap_T_phantom and not bag.has_phantom:
        notes.append("The bag has no poses of the phantom, so it is taken to stand where the rig was calibrated.")
    return replace(content, truth=truth, world_frame_id=bag.world_frame_id, notes=notes)


def _read_video(path: Path, options: ImportOptions) -> _Content:
    video, camera = Video(path), _camera(path, options)

    def frames() -> Iterator[Frame]:
        for frame in video.frames():
            check_fits(path, frame.image_bgr, camera)
            yield frame

    content = _Content(camera, frames(), video.listed_frames, None, suffix=".jpg")
    if not (take := options.take) or options.pose_frame == "none":
        return content
    check_length(path, video.listed_frames)
    rig = _rig(take.path, options)
    truth = rig.camera_trajectory(*take.bodies())
    # Imported here because it loads the compiler, which no other import needs.
    from capsule_pose_ros.calibration.video_clock import VideoClock, find_video_clock

    # The offset between the two files contains the camera's latency, so the rig's is not applied.
    if options.offset is None:
        shown = progress(frames(), "Finding the time offset", video.listed_frames)
        clock = find_video_clock(shown, camera, truth)
    elif abs(options.offset) < 1e9:
        clock = VideoClock(round(options.offset * 1e9))
    else:
        raise InputError(f"--offset {options.offset} is not a number of seconds. Correct it.")
    shifted = (Frame(int(clock.to_mocap(each.stamp_ns)), each.image_bgr) for each in frames())
    notes = [f"The video starts at {clock.offset_ns / 1e9:.3f} s of {take.path.name}."]
    if clock.drift:
        notes.append(f"Its frame rate was wrong by {clock.drift:.2%}, which is corrected.")
    return replace(content, frames=shifted, truth=truth, world_frame_id=rig.world_frame_id, notes=notes)


def _camera(source: Path, options: ImportOptions, known: CameraModel | None = None) -> CameraModel:
    camera = read_camera(options.calibration) if options.calibration else known
    if camera is None:
        raise InputError(f"{source} comes without a camera calibration. Give one with --calibration.")
    return camera


def _rig(source: Path, options: ImportOptions) -> Rig:
    if options.rig:
        return read_rig(options.rig)
    if options.pose_frame in _BODY_T_CAMERA:
        return Rig(marker_T_camera=_BODY_T_CAMERA[options.pose_frame])
    raise InputError(
        f"{source} holds the poses of whatever carried the camera. Give the offset between the two with --rig, "
        "or say with --pose-frame link or --pose-frame optical that they are the camera's own."
    )


def _deinterlace(frame: Frame | EncodedFrame) -> Frame:
    image_bgr = frame.image_bgr if isinstance(frame, Frame) else decode_compressed(frame.data)
    return Frame(frame.stamp_ns, deinterlaced(image_bgr))
