"""A whole rig on the loopback interface: a NanEye relay with a delay, and a Motive that sees only markers."""

from __future__ import annotations

import select
import socket
import threading
import time
import zlib
from contextlib import suppress
from queue import Empty, Queue

import cv2
import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation.board import HandPath, SimulatedBoard
from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.natnet_server import LOOPBACK, MocapSettings, NatNetServer

# What calibration has to find. The markers sit on a rod, 15 cm behind the lens.
MARKER_T_CAMERA = Pose.from_rotvec([0.021, 0.148, -0.013], [-1.45, 0.22, -0.31])
LATENCY_NS = 150_000_000
MOCAP_T_PHANTOM = Pose.from_rotvec([0.42, -0.27, 0.81], [0.02, -0.03, 0.7])
MOCAP_T_BOARD = Pose.from_rotvec([0.15, -0.1, 0.76], [3.05, 0.4, 0.0])
BODY, PHANTOM_BODY = "capsule", "phantom"


class SimulatedRig:
    """Streams until closed. `source` and `mocap` are the addresses to give to the nodes.

    `exposures_ns` holds the true mid-exposure time of each frame sent, by its `fingerprint`.
    """

    def __init__(self, seed: int = 0, mocap: MocapSettings | None = None) -> None:
        self._device = CAMERAS["naneye"]
        self._start_ns = time.time_ns()
        # At first someone waves the camera over the calibration board.
        board = SimulatedBoard(self._device, HandPath(seed))
        self._scene: tuple[SimulatedBoard | SimulatedCapsule, Pose] = board, MOCAP_T_BOARD
        self.exposures_ns: dict[int, int] = {}
        self._server = NatNetServer({BODY: self._marker_pose, PHANTOM_BODY: lambda _: MOCAP_T_PHANTOM}, mocap)
        self._listener = socket.create_server((LOOPBACK, 0))
        self.source, self.mocap = f"tcp://{LOOPBACK}:{self._listener.getsockname()[1]}", self._server.address
        self._client: socket.socket | None = None
        self._exposed: Queue[tuple[int, bytes]] = Queue()
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._film, self._relay)]
        for thread in self._threads:
            thread.start()

    def show_stomach(self, capsule: SimulatedCapsule) -> None:
        """The camera is in the phantom, on the path of this NanEye `capsule`."""
        # The first frame loads the compiled kernels, which must not stall the stream.
        capsule.image(0.0)
        self._scene = capsule, MOCAP_T_PHANTOM

    def camera_pose(self, stamp_ns: int) -> Pose:
        """The true mocap_T_camera, in the Z-up world."""
        scene, mocap_T_scene = self._scene
        return mocap_T_scene @ scene.path.pose((stamp_ns - self._start_ns) * 1e-9)

    @staticmethod
    def fingerprint(image_bgr: np.ndarray) -> int:
        return zlib.crc32(image_bgr.tobytes())

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self._server.close()
        self._listener.close()
        self._hang_up()

    def __enter__(self) -> SimulatedRig:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _marker_pose(self, stamp_ns: int) -> Pose:
        return self.camera_pose(stamp_ns) @ MARKER_T_CAMERA.inverse()

    def _film(self) -> None:
        """Renders each frame during its delay, and skips those for which it is too late."""
        period_ns, exposure_ns = round(1e9 / self._device.rate_hz), time.time_ns()
        while not self._stop.wait((exposure_ns - time.time_ns()) / 1e9):
            if self._client and time.time_ns() - exposure_ns < LATENCY_NS / 2:
                image_bgr = self._scene[0].image((exposure_ns - self._start_ns) * 1e-9)
                self.exposures_ns[self.fingerprint(image_bgr)] = exposure_ns
                self._exposed.put((exposure_ns + LATENCY_NS, cv2.cvtColor(image_bgr, cv2.COLOR_BGR2BGRA).tobytes()))
            exposure_ns += period_ns

    def _relay(self) -> None:
        """Serves the newest client."""
        while not self._stop.is_set():
            if select.select([self._listener], [], [], 0)[0]:
                self._hang_up()
                self._client = self._listener.accept()[0]
                self._client.settimeout(1.0)
                self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(Empty):
                due_ns, frame = self._exposed.get(timeout=0.05)
                time.sleep(max(due_ns - time.time_ns(), 0) / 1e9)
                try:
                    if self._client:
                        self._client.sendall(frame)
                except OSError:
                    self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client = None
