"""A camera on a path through the stomach: frames and their true poses, for any time."""

from collections.abc import Iterator

import numpy as np

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.simulation.cameras import right_camera, simulated_camera
from capsule_pose_ros.simulation.motion import CameraPath, CapsulePath
from capsule_pose_ros.simulation.renderer import Renderer
from capsule_pose_ros.simulation.stomach import Anatomy, Stomach


class SimulatedCapsule:
    """Times count from the start of `path`, which never ends or jumps. The same arguments give the same frames."""

    def __init__(
        self,
        camera: str = "naneye",
        seed: int = 0,
        motion: str = "steered",
        anatomy: Anatomy | None = None,
        round_border: bool = False,
        *,
        baseline_m: float = 0.0,
    ) -> None:
        device = simulated_camera(camera)
        self.camera, self.rate_hz = device.model, device.rate_hz
        self.stomach = Stomach(anatomy)
        self.path: CameraPath = CapsulePath(self.stomach, seed, motion)
        self.renderer = Renderer(self.stomach, self.camera, round_border)
        self.right = right_camera(self.camera, baseline_m) if baseline_m else None
        self._right_renderer = self.right and Renderer(self.stomach, self.right.camera, round_border)
        self._seed, self._exposure_s = seed, device.exposure_s

    def image(self, time_s: float) -> np.ndarray:
        """The BGR image whose exposure is centred on `time_s`."""
        stamps_ns = np.rint((time_s + self._exposure_s * np.array([-0.5, 0.0, 0.5])) * 1e9).astype(np.int64)
        start, middle, end = map(self.path.trajectory(stamps_ns).pose, range(3))
        return self.renderer.render(middle, time_s, start.inverse() @ end, self._seed)

    def stamps_ns(self, count: int, rate_hz: float | None = None) -> np.ndarray:
        return np.rint(np.arange(count) * 1e9 / (rate_hz or self.rate_hz)).astype(np.int64)

    def frame(self, stamp_ns: int) -> Frame:
        time_s, right_bgr = stamp_ns * 1e-9, None
        if self.right and self._right_renderer:
            stamps_ns = np.rint((time_s + self._exposure_s * np.array([-0.5, 0.0, 0.5])) * 1e9).astype(np.int64)
            start, middle, end = map(
                self.path.trajectory(stamps_ns).transformed(body_T_new=self.right.left_T_right).pose, range(3)
            )
            right_bgr = self._right_renderer.render(middle, time_s, start.inverse() @ end, self._seed + 1)
        return Frame(int(stamp_ns), self.image(time_s), right_bgr)

    def frames(self, stamps_ns: np.ndarray) -> Iterator[Frame]:
        return map(self.frame, stamps_ns)
