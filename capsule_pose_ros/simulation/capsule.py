"""A camera on a path through the stomach: frames and their true poses, for any time."""

from collections.abc import Iterator

import numpy as np

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.cameras import right_camera, simulated_camera
from capsule_pose_ros.simulation.conditions import IDEAL, SENSOR, Conditions
from capsule_pose_ros.simulation.motion import CameraPath, CapsulePath
from capsule_pose_ros.simulation.renderer import Eye, Renderer
from capsule_pose_ros.simulation.stomach import Stomach


class SimulatedCapsule:
    """Times count from the start of `path`, which never ends or jumps. The same arguments give the same frames.

    With a `baseline_m` it has a `right` camera too. Poses are those of the left camera's middle row.
    """

    def __init__(
        self,
        camera: str = "naneye",
        seed: int = 0,
        motion: str = "steered",
        anatomy: Anatomy | None = None,
        round_border: bool = False,
        *,
        conditions: Conditions = IDEAL,
        baseline_m: float = 0.0,
    ) -> None:
        device = simulated_camera(camera)
        self.camera, self.rate_hz = device.model, device.rate_hz
        self.right = right_camera(self.camera, baseline_m) if baseline_m else None
        self.stomach = Stomach(anatomy)
        self.path: CameraPath = CapsulePath(self.stomach, seed, motion)
        self._seed, self._exposure_s = seed, device.exposure_s
        # The lamps of a stereo capsule lie around the middle between its lenses.
        middle_m = self.right.left_T_right.position_m / 2 if self.right else np.zeros(3)
        left = Eye(conditions, seed, device.exposure_s, tuple(middle_m))
        self.renderer = Renderer(self.stomach, self.camera, round_border, left)
        if self.right:
            right = Eye(
                conditions, seed, device.exposure_s, tuple(self.right.left_T_right.inverse().apply(middle_m)), 1
            )
            self._right_renderer = Renderer(self.stomach, self.right.camera, round_border, right)

    @classmethod
    def realistic(
        cls, camera: str = "naneye", seed: int = 0, anatomy: Anatomy | None = None, baseline_m: float = 0.0
    ) -> "SimulatedCapsule":
        """The demo's capsule: it lies on the wall, and has the faults of a real sensor."""
        return cls(camera, seed, "lying", anatomy, conditions=SENSOR, baseline_m=baseline_m)

    def image(self, time_s: float) -> np.ndarray:
        """The left camera's BGR image whose exposure is centred on `time_s`."""
        return self._expose(self.renderer, time_s, Pose.identity())

    def stamps_ns(self, count: int, rate_hz: float | None = None) -> np.ndarray:
        return np.rint(np.arange(count) * 1e9 / (rate_hz or self.rate_hz)).astype(np.int64)

    def frame(self, stamp_ns: int) -> Frame:
        time_s = stamp_ns * 1e-9
        right_bgr = self._expose(self._right_renderer, time_s, self.right.left_T_right) if self.right else None
        return Frame(int(stamp_ns), self.image(time_s), right_bgr)

    def frames(self, stamps_ns: np.ndarray) -> Iterator[Frame]:
        return map(self.frame, stamps_ns)

    def _expose(self, renderer: Renderer, time_s: float, left_T_eye: Pose) -> np.ndarray:
        stamps_ns = np.rint((time_s + self._exposure_s * np.array([-0.5, 0.0, 0.5])) * 1e9).astype(np.int64)
        poses = self.path.trajectory(stamps_ns)
        start, middle, end = (poses.pose(row) @ left_T_eye for row in range(3))
        return renderer.render(middle, time_s, start.inverse() @ end, self._seed)
