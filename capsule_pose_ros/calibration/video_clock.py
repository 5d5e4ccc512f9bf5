"""Lines frames up in time with a tracker's poses, by how the images move."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import poselib
from scipy.stats import siegelslopes

from capsule_pose_ros.calibration.image_motion import STRETCHES, ImageMotion, Span
from capsule_pose_ros.calibration.tracker import smoothed
from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.delay import find_time_offset
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.vision.pyramid import build_pyramid
from capsule_pose_ros.vision.view import Rectifier, poselib_camera, working_view


class VideoClockSettings(NamedTuple):
    """For finding a video's offset from the tracker's clock, and its drift."""

    # The usual error of a followed corner.
    track_noise_px: float = 0.3
    # Only corners all over the view tell a turn from a shift.
    corners: int = 400
    # With fewer corners left, a turn is not worth solving for.
    min_corners: int = 20
    # Frames closer in time than this add nothing.
    min_step_ns: int = 60_000_000
    # This bounds the time that a long video takes.
    max_spans: int = 1000
    # The corners may correct what the turns gave by up to this much.
    max_correction_ns: int = 200_000_000
    # The standard deviation of the offset that turns alone give, with a tracker that is off by up to 1 degree.
    turns_deviation_ns: int = 25_000_000
    # Turns alone give the offset to about 10 ms on a stretch this long.
    stretch_ns: int = 20 * 10**9
    # A smaller difference between the offsets at a video's two ends may be noise.
    min_drift_ns: int = 25_000_000
    # A larger drift than this is taken for a failed search, and is ignored.
    max_drift: float = 0.05
    # Where the turns of a short video fail, its corners are tried at such steps, over a take up to this long.
    scan_step_ns: int = 100_000_000
    max_scan_ns: int = 3600 * 10**9
    # An offset this far from the best one is a rival, and must leave this many times more of the motion unexplained.
    rival_ns: int = 10**9
    clear_lead: float = 1.5
    # Without turns to confirm it, the offset must be known to this deviation.
    max_deviation_ns: int = 40_000_000


VIDEO_CLOCK = VideoClockSettings()


@dataclass(frozen=True)
class VideoClock:
    """Many recorders write a nominal frame rate, such as 30 for 29.97, and then no one offset fits the whole video.

    `uncertainty_ns` is two standard deviations of the offset, or 0 if the offset was given.
    """

    offset_ns: int
    drift: float = 0.0
    uncertainty_ns: int = 0

    def to_mocap(self, video_ns: np.ndarray | int) -> np.ndarray:
        return np.round(np.multiply(video_ns, self.drift)).astype(np.int64) + video_ns + self.offset_ns


def find_video_clock(frames: Iterable[Frame], camera: CameraModel, truth: Trajectory) -> VideoClock:
    """`truth` is the optical frame's pose on the mocap clock."""
    return _line_up(*_watch(frames, camera), smoothed(truth))


def _line_up(turns: Trajectory, motion: ImageMotion, truth: Trajectory) -> VideoClock:
    try:
        return _by_turns(turns, motion, truth)
    except InputError:
        # A few seconds of gentle turns, blurred by compression, look like any others, but their travel does not.
        if clock := _by_corners(motion, truth):
            return clock
        raise


def _by_corners(motion: ImageMotion, truth: Trajectory) -> VideoClock | None:
    """The one offset at which the poses explain the corners' motion. Only a video too short to drift is tried."""
    if len(motion.rays) < STRETCHES or len(truth) < 2:
        return None
    if np.ptp(motion.stamps_ns) > 2 * VIDEO_CLOCK.stretch_ns or np.ptp(truth.stamps_ns) > VIDEO_CLOCK.max_scan_ns:
        return None

    def misfit_rad(delay_ns: int) -> float:
        logs = np.log(motion.misfits_rad(truth, delay_ns))
        return float(np.exp(np.nanmean(logs))) if np.isfinite(logs).mean() > 0.5 else np.inf

    middle_ns = int(motion.stamps_ns[len(motion.rays) // 2, 0])
    delays_ns = middle_ns - np.arange(truth.stamps_ns[0], truth.stamps_ns[-1], VIDEO_CLOCK.scan_step_ns)
    misfits_rad = np.array([misfit_rad(delay_ns) for delay_ns in delays_ns.tolist()])
    delay_ns = int(delays_ns[misfits_rad.argmin()])
    rivals_rad = misfits_rad[np.abs(delays_ns - delay_ns) > VIDEO_CLOCK.rival_ns]
    if not rivals_rad.min(initial=np.inf) > VIDEO_CLOCK.clear_lead * misfits_rad.min():
        return None
    delay_ns += replace(motion, stamps_ns=motion.stamps_ns - delay_ns).best_delay_ns(truth, VIDEO_CLOCK.scan_step_ns)
    deviation_ns = motion.delay_deviation_ns(truth, delay_ns)
    is_sure = motion.is_explained(truth, delay_ns) and deviation_ns <= VIDEO_CLOCK.max_deviation_ns
    return VideoClock(-delay_ns, 0.0, 2 * deviation_ns) if is_sure else None


def _by_turns(turns: Trajectory, motion: ImageMotion, truth: Trajectory) -> VideoClock:
    clock = fit_clock(turns, truth)
    # Turns say little of the time in slow motion. Where the corners land depends on the travel too.
    motion = replace(motion, stamps_ns=clock.to_mocap(motion.stamps_ns))
    delay_ns = (
        motion.best_delay_ns(truth, VIDEO_CLOCK.max_correction_ns)
        if len(motion.rays)
        else VIDEO_CLOCK.max_correction_ns
    )
    if abs(delay_ns) >= VIDEO_CLOCK.max_correction_ns or not motion.is_explained(truth, delay_ns):
        raise InputError(
            "The poses do not explain how the images move, at the time offset at which the two turn most alike. "
            "Check that the poses, the rig and the calibration belong to these frames."
        )
    # Noisy positions can make the corners the worse of the two, so each counts by the inverse of its variance.
    deviation_ns = motion.delay_deviation_ns(truth, delay_ns)
    share = VIDEO_CLOCK.turns_deviation_ns**2 / (VIDEO_CLOCK.turns_deviation_ns**2 + deviation_ns**2)
    return VideoClock(clock.offset_ns - round(share * delay_ns), clock.drift, round(2 * deviation_ns * share**0.5))


def fit_clock(turns: Trajectory, truth: Trajectory) -> VideoClock:
    """From rotations alone. The drift shows in the offsets of separate stretches."""
    found, drift = [], 0.0
    stretches = int(np.ptp(turns.stamps_ns)) // VIDEO_CLOCK.stretch_ns if len(turns) else 0
    for part in np.array_split(np.arange(len(turns)), stretches) if stretches > 1 else ():
        # The camera may rest, or the take may not cover the whole video.
        with suppress(InputError):
            found.append((turns.stamps_ns[part].mean(), find_time_offset(turns.select(part), truth)))
    if len(found) > 1:
        times_ns, offsets_ns = np.array(found).T
        slope = float(siegelslopes(offsets_ns, times_ns)[0])
        drift = slope if VIDEO_CLOCK.min_drift_ns / np.ptp(times_ns) < abs(slope) < VIDEO_CLOCK.max_drift else 0.0
    stretched = replace(turns, stamps_ns=VideoClock(0, drift).to_mocap(turns.stamps_ns))
    return VideoClock(find_time_offset(stretched, truth), drift)


def _watch(frames: Iterable[Frame], camera: CameraModel) -> tuple[Trajectory, ImageMotion]:
    """The camera's rotation since the start, and its corners' motion. Each span begins where the last one ended."""
    view = working_view(camera)
    rectify, span, first_ns, last_ns = Rectifier(camera, view), None, 0, 0
    start_T_first = start_T_last = Pose.identity()
    turns, spans = {}, {}
    for frame in frames:
        if span is not None and frame.stamp_ns - last_ns < VIDEO_CLOCK.min_step_ns:
            continue
        pyramid, last_ns = build_pyramid(frame.image_bgr, rectify), frame.stamp_ns
        if span is not None:
            span.extend(pyramid)
            if len(span) >= VIDEO_CLOCK.min_corners:
                turns[last_ns] = start_T_last = start_T_first @ _turn(span.pixels, view)
            if len(span) >= 2 * VIDEO_CLOCK.min_corners and not span.is_complete:
                continue
            if (rays := span.rays(view, VIDEO_CLOCK.min_corners)) is not None:
                spans[first_ns, last_ns] = rays
        span, first_ns, start_T_first = Span(pyramid, VIDEO_CLOCK.corners), last_ns, start_T_last
    kept = list(spans)[:: len(spans) // VIDEO_CLOCK.max_spans + 1]
    motion = ImageMotion(np.array(kept, np.int64), np.array([spans[stamps_ns] for stamps_ns in kept]))
    return Trajectory.from_poses(turns, turns.values()), motion


def _turn(pixels: np.ndarray, view: CameraModel) -> Pose:
    """first_T_last without its translation, whose scale is unknown."""
    options = {"max_epipolar_error": VIDEO_CLOCK.track_noise_px, "min_iterations": 30, "max_iterations": 100}
    last_T_first, _ = poselib.estimate_relative_pose(*pixels, *[poselib_camera(view)] * 2, options, {})
    return Pose(last_T_first.R.T, np.zeros(3))
