"""Turns a recording into a run: the camera's own pose, on the images' clock, with each part of a rig applied once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

import numpy as np

from capsule_pose_ros.calibration.tracker import PoseFile
from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats import c3vd, endoslam
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.clip import StereoClip, VideoClip, read_clip
from capsule_pose_ros.formats.image import AnyFrame, decode_compressed, deinterlaced
from capsule_pose_ros.formats.image_folder import ImageFolder
from capsule_pose_ros.formats.rig import Rig, load_rig, read_rig
from capsule_pose_ros.formats.run import check_length, guessed_camera, is_guessed, is_run, write_run
from capsule_pose_ros.formats.video import Video
from capsule_pose_ros.formats.world_frame import DEFAULT_WORLD_FRAME_ID
from capsule_pose_ros.runtime.progress import progress

# Longer offsets overflow a stamp.
MAX_OFFSET_S = 4e9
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
    poses: PoseFile | None = None
    offset: float | None = None
    rate: float | None = None
    right: Path | None = None
    side_by_side: bool = False
    left_only: bool = False


@dataclass(frozen=True, eq=False)
class _Content:
    """`suffix` is the format for frames that come as pixels. `notes` tell the user what was chosen for them."""

    camera: CameraModel
    frames: Iterable[AnyFrame]
    listed_frames: int
    truth: Trajectory | None
    world_frame_id: str = DEFAULT_WORLD_FRAME_ID
    suffix: str = ".png"
    notes: list[str] = field(default_factory=list)
    right: RightCamera | None = None
    video: Video | None = None


def import_run(source: Path, out: Path, options: ImportOptions) -> str:
    """Writes the run, whole or not at all, and returns a summary for the user."""
    check_output(
        out,
        inputs=[source, options.right, options.calibration, options.rig, options.poses.path if options.poses else None],
    )
    content = _read(source, options)
    check_length(source, content.listed_frames)
    stamps_ns: list[int] = []

    def posed() -> int:
        return int(content.truth.interpolate(np.array(stamps_ns))[1].sum()) if content.truth else 0

    def frames() -> Iterator[AnyFrame]:
        for frame in progress(content.frames, "Importing", content.listed_frames):
            stamps_ns.append(frame.stamp_ns)
            yield _deinterlace(frame) if options.deinterlace else frame
        if content.truth is not None and not posed():
            raise InputError(
                f"No frame of {source} falls at a time that has a pose. Check that the images and the motion capture "
                "were stamped by one clock, and that the bodies were tracked."
            )

    count = write_run(
        out, content.camera, frames(), content.truth, content.world_frame_id, content.suffix, content.right
    )
    lines = [f"{out}: {count} frames over {(stamps_ns[-1] - stamps_ns[0]) / 1e9:.1f} s, {posed()} with ground truth."]
    if (left_out := content.video.left_out if content.video else content.listed_frames - count) > 0:
        lines.append(f"{left_out} frames were missing, damaged or out of order, and are left out.")
    if content.video and (early_s := content.video.shortfall_s):
        lines.append(f"The frames end {early_s:.1f} s before the file does. It is damaged, or its sound runs on.")
    if content.right:
        lines.append(
            f"Stereo, with a baseline of {1e3 * np.linalg.norm(content.right.left_T_right.position_m):.2f} mm."
        )
    if is_guessed(content.camera):
        lines.append(
            "The run has no calibration, so only `train` can read it, and estimates the lens. See --calibration."
        )
    return "\n".join(lines + content.notes)


def _read(source: Path, options: ImportOptions) -> _Content:
    if not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if is_run(source):
        raise InputError(f"{source} is a run already. Use it as it is.")
    if options.offset is not None and not (options.poses and abs(options.offset) < MAX_OFFSET_S):
        raise InputError(f"--offset {options.offset} must be a number of seconds, and go with --poses. Correct it.")
    if is_bag(source):
        reader = _read_bag
    elif source.is_file():
        return _read_clip(source, options)
    elif c3vd.is_c3vd(source):
        reader = _read_c3vd
    elif endoslam.is_endoslam(source):
        reader = _read_endoslam
    else:
        return _read_clip(source, options)
    for name in "poses", "right", "side_by_side":
        if getattr(options, name):
            option = "--" + name.replace("_", "-")
            raise InputError(f"{option} is for a video or a folder of images, and {source} is neither. Leave it out.")
    return reader(source, options)


def _read_bag(path: Path, options: ImportOptions) -> _Content:
    if options.rate:
        raise InputError(f"{path} is a bag, whose frames have their own times. Leave --rate out.")
    rig, mounting = load_rig(options.rig), _BODY_T_CAMERA.get(options.pose_frame or "")
    bag = BagRun(path, rig, options.image_topic, options.pose_topic, options.body, options.calibration, mounting)
    if options.left_only:
        bag.right_topic = None
    notes = [f"Images: {bag.image_topic}{f' and {bag.right_topic}' if bag.right else ''}."]
    camera = bag.recorded_camera = bag.recorded_camera or guessed_camera(*bag.frame_size())
    content = _Content(camera, bag.stored_frames(), len(bag), None, notes=notes, right=bag.right)
    if options.pose_frame == "none" or not (rig or bag.has_poses):
        return content
    truth = bag.truth()
    meaning = "optical frame" if options.pose_frame == "optical" else "capsule_link"
    notes = [*content.notes, f"Poses: {bag.pose_topic}, taken as those of the {'markers' if rig else meaning}."]
    if rig and rig.mocap_T_phantom and not bag.has_phantom:
        notes.append("The bag has no poses of the phantom, so it is taken to stand where the rig was calibrated.")
    return replace(content, truth=truth, world_frame_id=bag.world_frame_id, notes=notes)


def _read_c3vd(path: Path, options: ImportOptions) -> _Content:
    images = c3vd.read_images(path, options.rate)
    if not (options.calibration or c3vd.is_first_version(path)):
        raise InputError(
            f"{path} is from a later version of C3VD, whose lens is not the one that is built in. "
            "Give its calibration with --calibration."
        )
    content = _images(images, _camera(options, images.size) if options.calibration else c3vd.CAMERA, options)
    if options.pose_frame == "none":
        return content
    truth = c3vd.read_truth(path, options.rate)
    truth = truth if options.calibration else truth.transformed(body_T_new=c3vd.PUBLISHED_T_CAMERA)
    rig = _rig(path, replace(options, pose_frame=options.pose_frame or "optical"))
    return replace(content, truth=rig.camera_trajectory(truth), world_frame_id=rig.world_frame_id)


def _read_endoslam(path: Path, options: ImportOptions) -> _Content:
    images = endoslam.read_images(path, options.rate)
    content = _images(images, _camera(options, images.size), options)
    if options.pose_frame == "none":
        return content
    truth, rig = endoslam.read_truth(path, options.rate), _rig(path, options)
    if endoslam.is_mirocam(path):
        content.notes.append("MiroCam's poses name no frames, so the first pose is taken for that of frame 1.")
    return replace(content, truth=rig.camera_trajectory(truth), world_frame_id=rig.world_frame_id)


def _read_clip(path: Path, options: ImportOptions) -> _Content:
    clip = read_clip(path, options.rate)
    if options.poses and isinstance(clip, ImageFolder) and clip.rate_hz and not options.rate:
        raise InputError(
            f"The images in {path} have no times to pair with {options.poses.path}. "
            "Give their frames per second with --rate."
        )
    if not (options.right or options.side_by_side):
        camera = _camera(options, clip.size)
        return _paired(_images(clip, camera, options), clip.frames(camera), options)
    if not options.calibration:
        raise InputError(f"{path} comes without a stereo calibration. Give the left camera's file with --calibration.")
    pair = StereoClip(path, clip, options.right, options.calibration, options.rate)
    content = replace(_images(clip, pair.camera, options), frames=pair.stored_frames(), right=pair.right)
    return _paired(content, pair.left_frames(), options)


def _images(clip: ImageFolder | VideoClip, camera: CameraModel, options: ImportOptions) -> _Content:
    content = _Content(camera, clip.stored_frames(camera), len(clip), None)
    if isinstance(clip, VideoClip):
        return replace(content, suffix=".jpg", video=clip.video)
    if clip.rate_hz and not options.rate:
        content.notes.append(f"The images have no times, and are stamped at {clip.rate_hz:g} frames/s. See --rate.")
    return content


def _paired(content: _Content, watched: Iterable[Frame], options: ImportOptions) -> _Content:
    """Adds the poses of `--poses`, and moves the frames to their clock. `watched` is another pass over the frames."""
    if not (poses := options.poses) or options.pose_frame == "none":
        return content
    rig = _rig(poses.path, options)
    truth = rig.camera_trajectory(*poses.bodies())
    # Imported here because it loads the compiler, which no other import needs.
    from capsule_pose_ros.calibration.video_clock import VideoClock, find_video_clock

    # The offset between the two files contains the camera's latency, so the rig's is not applied.
    if options.offset is not None:
        clock = VideoClock(round(Decimal(str(options.offset)) * 10**9))
    else:
        if is_guessed(content.camera):
            raise InputError(
                f"Pairing with {poses.path} needs the lens. Give --calibration, or the offset with --offset."
            )
        shown = progress(watched, "Finding the time offset", content.listed_frames)
        try:
            clock = find_video_clock(shown, content.camera, truth)
        except InputError as error:
            raise InputError(f"Pairing with {poses.path}: {error} Or give the offset with --offset.") from None
    shifted = (replace(frame, stamp_ns=int(clock.to_mocap(frame.stamp_ns))) for frame in content.frames)
    margin = f" (+/- {clock.uncertainty_ns / 1e6:.0f} ms)" if clock.uncertainty_ns else ""
    notes = [f"Time offset: {clock.offset_ns / 1e9:.3f} s{margin}, from the frames' clock to {poses.path.name}'s."]
    if clock.drift:
        notes.append(f"The frame rate was wrong by {clock.drift:.2%}, which is corrected.")
    return replace(content, frames=shifted, truth=truth, world_frame_id=rig.world_frame_id, notes=notes)


def _camera(options: ImportOptions, frame_size: Callable[[], tuple[int, int]]) -> CameraModel:
    return read_camera(options.calibration, frame_size) if options.calibration else guessed_camera(*frame_size())


def _rig(source: Path, options: ImportOptions) -> Rig:
    if options.rig:
        return read_rig(options.rig)
    if options.pose_frame in _BODY_T_CAMERA:
        return Rig(marker_T_camera=_BODY_T_CAMERA[options.pose_frame])
    raise InputError(
        f"{source} holds the poses of whatever carried the camera. Give the offset between the two with --rig, "
        "or say with --pose-frame link or --pose-frame optical that they are the camera's own."
    )


def _deinterlace(frame: AnyFrame) -> Frame:
    if isinstance(frame, Frame):
        images = [each for each in (frame.image_bgr, frame.right_bgr) if each is not None]
    else:
        images = [decode_compressed(each) for each in (frame.data, frame.right_data) if each]
    return Frame(frame.stamp_ns, *map(deinterlaced, images))
