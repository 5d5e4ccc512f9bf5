"""Recordings, played at the pace at which they were made."""

import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.devices.capture import Capture, CaptureSettings, Source
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.bag_storage import is_bag
from capsule_pose_ros.formats.recording import read_recording
from capsule_pose_ros.formats.rig import Rig
from capsule_pose_ros.formats.video import Video

# A player that falls this far behind carries on from now, instead of rushing to catch up.
MAX_LAG_NS = 250_000_000
# The next frame is decoded only after this long, or half of the spare time, so that it takes no core from the last.
REST_S = 0.006


class Playback(Source):
    """A run, a bag or a video file."""

    is_live = False

    def __init__(self, path: Path, settings: CaptureSettings, rig: Rig | None, calibration: Path | None) -> None:
        self._settings = settings
        self._truth: Trajectory | None = None
        if path.is_file() and not is_bag(path):
            video = Video(path)
            if not video.has_frame_times:
                video = Video(path, settings.rate_hz)
                self.warning = f"{path} has no frame times, and is played at {settings.rate_hz:g} Hz. Set rate_hz."
            self._frames, self.deinterlace = video.frames, settings.deinterlace
            return
        choices = settings.image_topic or None, settings.pose_topic or None, settings.body or None
        recording = read_recording(path, rig, calibration, None, *choices)
        self._frames, self.has_truth = recording.frames, recording.has_truth
        if isinstance(recording, BagRun):
            self.camera = recording.recorded_camera
        elif not calibration:
            self.camera = recording.camera
        self.right, self.world_frame_id = recording.right, recording.world_frame_id
        self._truth = recording.truth() if self.has_truth else None

    def captures(self, stop: Event) -> Iterator[Capture]:
        while True:
            shift_ns = last_ns = None
            rest_s = 0.0
            for frame in self._frames():
                if last_ns is not None and frame.stamp_ns <= last_ns:
                    self.dropped += 1
                    continue
                last_ns = frame.stamp_ns
                world_T_camera = self._pose_at(frame.stamp_ns)
                if shift_ns is None or time.monotonic_ns() - (frame.stamp_ns + shift_ns) > MAX_LAG_NS:
                    # In this order, no stamp lies in the future.
                    wall_shift_ns = time.time_ns() - frame.stamp_ns
                    shift_ns = time.monotonic_ns() - frame.stamp_ns
                if stop.wait(wait_s := (frame.stamp_ns + shift_ns - time.monotonic_ns()) / 1e9):
                    return
                stamp_ns = frame.stamp_ns + (0 if self._settings.recorded_stamps else wall_shift_ns)
                yield Capture(stamp_ns, frame.image_bgr, None, world_T_camera, frame.right_bgr)
                rest_s = min(max(rest_s + wait_s, 0.0) / 2, REST_S)
                time.sleep(rest_s)
            if not self._settings.loop or stop.wait(1 / self._settings.rate_hz):
                return

    def _pose_at(self, stamp_ns: int) -> Pose | None:
        poses = self._truth and self._truth.interpolate(np.array([stamp_ns]))[0]
        return poses.pose(0) if poses else None
