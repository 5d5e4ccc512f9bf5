"""The simulated stomach as a camera source, with a motion-capture system that watches it."""

import math
import time
from collections.abc import Iterator
from threading import Event

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.devices.capture import Capture, Source
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID
from capsule_pose_ros.ros.nodes.mounting import Mounting
from capsule_pose_ros.ros.parameters import CameraParameters
from capsule_pose_ros.simulation.cameras import right_camera, simulated_camera

BASELINE_M = 0.004


class SimulatedSource(Source):
    """Renders each frame when its time has come, and skips those that it is too slow for."""

    is_live = False
    has_truth = True
    camera: CameraModel
    world_frame_id = SIMULATED_WORLD_FRAME_ID

    def __init__(self, settings: CameraParameters) -> None:
        self._settings = settings
        device = simulated_camera(settings.camera)
        self.camera, self.rate_hz = device.model, settings.rate_hz or device.rate_hz
        self.right = right_camera(device.model, BASELINE_M) if settings.stereo else None

    def captures(self, stop: Event) -> Iterator[Capture]:
        # The renderer needs numba, which the other sources and the graph's description can do without.
        from capsule_pose_ros.simulation.anatomy import Anatomy
        from capsule_pose_ros.simulation.capsule import SimulatedCapsule
        from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

        settings, make = self._settings, SimulatedCapsule.realistic if self._settings.realistic else SimulatedCapsule
        anatomy, baseline_m = Anatomy(settings.stomach), BASELINE_M * settings.stereo
        capsule = make(settings.camera, settings.seed, anatomy=anatomy, baseline_m=baseline_m)
        capsule.image(0.0)
        camera_T_link, start_ns = Mounting(settings).camera_T_link, time.time_ns()

        def world_T_link(stamp_ns: int) -> Pose:
            return capsule.path.pose((stamp_ns - start_ns) * 1e-9) @ camera_T_link

        with NatNetServer({"capsule": world_T_link}, MocapSettings(port=settings.natnet_port)):
            number = 0
            while not stop.wait((time_s := number / self.rate_hz) - (time.time_ns() - start_ns) * 1e-9):
                frame, truth = capsule.frame(round(time_s * 1e9)), capsule.path.pose(time_s)
                yield Capture(start_ns + frame.stamp_ns, frame.image_bgr, None, truth, frame.right_bgr)
                due = math.floor((time.time_ns() - start_ns) * 1e-9 * self.rate_hz)
                self.dropped += max(due - number - 1, 0)
                number = max(number + 1, due)
