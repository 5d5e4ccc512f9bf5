"""Plants the faults of a picture, a lens and a wall, and counts what a localizer makes of them."""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import av
import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.evaluation.score import score
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.run import Run
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.motion import CameraPath

WRONG = np.array([0.005, np.radians(5.0)])
# x264's settings for a camera's live stream, and its defaults, which have B-frames.
LIVE_H264 = {"preset": "veryfast", "tune": "zerolatency", "g": "30"}
STORED_H264: dict[str, str] = {}


@dataclass(frozen=True)
class Clip:
    """`images` is (n, height, width, 3). Each fault gives a new clip, with the same truth."""

    images: np.ndarray
    truth: Trajectory
    camera: CameraModel

    @staticmethod
    def of(run: Run, rows: slice = slice(None)) -> "Clip":
        frames = [run.frame(row) for row in range(len(run))[rows]]
        truth = run.truth().bridged(np.array([frame.stamp_ns for frame in frames]))
        return Clip(np.stack([frame.image_bgr for frame in frames]), truth, run.camera)

    @property
    def rate_hz(self) -> int:
        return round(1e9 / np.median(np.diff(self.truth.stamps_ns)))

    def looped(self, onset: int, buffers: int = 1) -> "Clip":
        """From `onset` on, the last few pictures go round. One buffer is a freeze."""
        rows = np.arange(len(self.images))
        return replace(
            self, images=self.images[np.where(rows < onset, rows, onset - buffers + (rows - onset) % buffers)]
        )

    def stuck(self, onset: int, share: float) -> "Clip":
        """From `onset` on, that share of the rows stays as it was."""
        images, top = self.images.copy(), round((1 - share) * self.camera.height)
        images[onset:, top:] = images[onset - 1, top:]
        return replace(self, images=images)

    def torn(self, onset: int, age: int, share: float = 0.7) -> "Clip":
        """From `onset` on, in every fifth frame, that share of the rows is so many frames old."""
        images, top = self.images.copy(), round((1 - share) * self.camera.height)
        images[onset::5, top:] = self.images[onset - age : -age : 5, top:]
        return replace(self, images=images)

    def intruded(self, onset: int, others: np.ndarray) -> "Clip":
        images = self.images.copy()
        images[onset : onset + len(others)] = others
        return replace(self, images=images)

    def noisy(self, levels: float, onset: int = 0) -> "Clip":
        """With a grabber's noise from `onset` on."""
        images = self.images.copy()
        noise = levels * np.random.default_rng(0).standard_normal(images[onset:].shape, np.float32)
        images[onset:] = np.rint(images[onset:] + noise).clip(0, 255)
        return replace(self, images=images)

    def with_clock(self) -> "Clip":
        images = self.images.copy()
        for number, image in enumerate(images):
            cv2.putText(image, f"12:00:{37 * number % 1000:03}", (5, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,) * 3, 2)
        return replace(self, images=images)

    def as_jpeg(self, quality: int = 88) -> "Clip":
        encoded = (cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1] for image in self.images)
        return replace(self, images=np.stack([cv2.imdecode(data, cv2.IMREAD_COLOR) for data in encoded]))

    def as_h264(self, crf: int = 23, options: dict[str, str] = LIVE_H264) -> "Clip":
        file = io.BytesIO()
        with av.open(file, "w", "mp4") as video:
            stream = video.add_stream("libx264", self.rate_hz, {**options, "crf": str(crf), "threads": "1"})
            stream.width, stream.height = self.camera.width, self.camera.height
            for frame in (*(av.VideoFrame.from_ndarray(image, "bgr24") for image in self.images), None):
                video.mux(stream.encode(frame))
        file.seek(0)
        with av.open(file, "r") as video:
            return replace(self, images=np.stack([each.to_ndarray(format="bgr24") for each in video.decode(video=0)]))

    def miscalibrated(self, focal: float = 1.0, centre_px: float = 0.0) -> "Clip":
        camera = self.camera
        return replace(
            self, camera=replace(camera, fx=focal * camera.fx, fy=focal * camera.fy, cx=camera.cx + centre_px)
        )


class RetimedPath(CameraPath):
    """At each time, the pose that `path` has at `retime` of it."""

    def __init__(self, path: CameraPath, retime: Callable[[np.ndarray], np.ndarray]) -> None:
        self._path, self._retime = path, retime

    def trajectory(self, stamps_ns: np.ndarray) -> Trajectory:
        retimed_ns = np.rint(1e9 * self._retime(1e-9 * stamps_ns)).astype(np.int64)
        return replace(self._path.trajectory(retimed_ns), stamps_ns=stamps_ns)


def film(
    capsule: SimulatedCapsule, count: int, rate_hz: float, retime: Callable[[np.ndarray], np.ndarray] = lambda t: t
) -> Clip:
    path, stamps_ns = capsule.path, capsule.stamps_ns(count, rate_hz)
    capsule.path = RetimedPath(path, retime)
    images, truth = [frame.image_bgr for frame in capsule.frames(stamps_ns)], capsule.path.trajectory(stamps_ns)
    capsule.path = path
    return Clip(np.stack(images), truth, capsule.camera)


def slowing(times_s: np.ndarray) -> np.ndarray:
    """Comes to rest smoothly during the first second."""
    return 0.5 - 0.5 * (1 - np.minimum(times_s, 1.0)) ** 2


def reshaped(model: MapModel, size_m: float, wavelength_m: float, seed: int) -> MapModel:
    """A map that differs from the wall by one wave of that size along each axis."""
    random = np.random.default_rng(seed)
    waves, phases = random.standard_normal((3, 3)), random.uniform(0, 2 * np.pi, 3)
    waves *= 2 * np.pi / wavelength_m / np.linalg.norm(waves, axis=1, keepdims=True)
    centres_m = model.arrays.points_m[:, None].astype(float)
    corners_m = np.hstack([centres_m, centres_m + model.arrays.axes_m])
    corners_m += size_m * np.sin(corners_m @ waves.T + phases)
    points_m, axes_m = corners_m[:, 0].astype(np.float32), (corners_m[:, 1:] - corners_m[:, :1]).astype(np.float32)
    return replace(model, arrays=replace(model.arrays, points_m=points_m, axes_m=axes_m))


@dataclass(frozen=True)
class Outcome:
    """The arrays have a row a frame. `coverage` is the share of the poses in their 95% region."""

    posed: np.ndarray
    reasons: np.ndarray
    wrong: int
    coverage: float | None
    errors_m: np.ndarray
    latencies_s: np.ndarray
    localizer: Localizer

    @property
    def usual_refusal(self) -> str:
        return "".join(reason for reason, _ in Counter(self.reasons[~self.posed]).most_common(1))


def localize(model: MapModel, clip: Clip) -> Outcome:
    frames = map(Frame, clip.truth.stamps_ns.tolist(), clip.images)
    prediction = predict(localizer := Localizer(model, clip.camera), frames)
    scored = score(prediction, clip.truth)
    wrong = (scored.errors[prediction.posed] > WRONG).any(axis=1).sum()
    figures = int(wrong), scored.coverage_95(), scored.errors[:, 0], prediction.latencies_s
    return Outcome(prediction.posed, prediction.reasons, *figures, localizer)
