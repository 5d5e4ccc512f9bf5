"""What the benchmarks of the live graph share: its processes, and a camera that times each frame's pose."""

# ruff: noqa: E402
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

from capsule_pose_ros.ros.environment import stay_on_this_machine, tune_process

# The benchmark's own process is set up as a node's is, before NumPy and rclpy load.
stay_on_this_machine()
tune_process()

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CameraInfo, Image

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.ros.messages import header, image_message, info_message
from capsule_pose_ros.ros.node import LeanNode
from capsule_pose_ros.ros.spinning import opened
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

NAMESPACE = f"benchmark_{os.getpid()}"
START_TIMEOUT_S = 300
# An odd number closes the clip's circuit.
CLIP_FRAMES = 199
HERE = Path(__file__).resolve().parents[1]


class Probe(LeanNode):
    def __init__(self, graph: subprocess.Popen) -> None:
        super().__init__("probe", namespace=NAMESPACE)
        self._graph = graph
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self)

    def wait(self, timeout_s: float, condition=lambda: False) -> bool:
        deadline_s = time.perf_counter() + timeout_s
        while not condition() and (left_s := deadline_s - time.perf_counter()) > 0:
            self._executor.spin_once(left_s)
        return bool(condition())

    def require(self, condition) -> None:
        tries = (_ for _ in range(10 * START_TIMEOUT_S) if self._graph.poll() is None)
        if not any(self.wait(0.1, condition) for _ in tries):
            raise SystemExit(f"The graph did not start. To see why, run {' '.join(self._graph.args)}")

    def listen(self, kind: type, topic: str, qos=100, keep=lambda message: message) -> list:
        kept = []
        self.subscribe(kind, topic, lambda message: kept.append(keep(message)), qos)
        return kept

    def pid(self, node: str) -> int:
        children = Path(f"/proc/{self._graph.pid}/task/{self._graph.pid}/children").read_text().split()
        pids = (*children, self._graph.pid)
        return next(int(pid) for pid in pids if node in Path(f"/proc/{pid}/cmdline").read_text().split("\0"))

    def memory_mb(self, node: str, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.pid(node)}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def cpu_s(self, node: str) -> float:
        threads = Path(f"/proc/{self.pid(node)}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) * 1e-9

    def core_share(self, node: str, seconds: float) -> float:
        before_s = self.cpu_s(node)
        self.wait(seconds)
        return (self.cpu_s(node) - before_s) / seconds


@contextmanager
def running(
    checkout: Path = HERE, alone: str = "", environment: dict[str, str] | None = None, **arguments: object
) -> Iterator[Probe]:
    """That checkout's `capsule-pose localize`, or one node of it `alone`. The probe's `started_s` is when it began."""
    words = [f"{name}:={value}" for name, value in arguments.items()]
    command = ["capsule_pose_ros", "localize", f"namespace:={NAMESPACE}", *words]
    if alone:
        parameters = (word for each in words for word in ("-p", each))
        command = ["capsule_pose_ros.cli.nodes", alone, "--ros-args", "-r", f"__ns:=/{NAMESPACE}", *parameters]
    started_s = time.perf_counter()
    place = {"cwd": checkout, "env": os.environ | (environment or {})}
    with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.DEVNULL, **place) as graph:
        try:
            with opened(partial(Probe, graph), []) as probe:
                probe.started_s = started_s
                yield probe
        finally:
            graph.terminate()


class Clip:
    """Simulated frames along a path and back. The way back has its own, or they would be refused as old buffers."""

    def __init__(self, camera: str, frames: int) -> None:
        capsule = SimulatedCapsule(camera, seed=1002)
        stamps_ns = capsule.stamps_ns(frames)
        there_ns = stamps_ns[: frames // 2 + 1]
        along_ns = np.concatenate([there_ns, (there_ns[1:] + there_ns[:-1])[::-1] // 2])[:frames]
        self.camera, self.period_s = capsule.camera, 1 / capsule.rate_hz
        self.truth = [capsule.path.pose(at_ns * 1e-9) for at_ns in along_ns]
        self.frames = [
            Frame(int(at), each.image_bgr) for at, each in zip(stamps_ns, capsule.frames(along_ns), strict=True)
        ]
        self.images = [image_message(header(0, ""), frame.image_bgr) for frame in self.frames]
        self.order = cycle(range(frames))


class TimedCamera:
    """Waits until pose_node is ready and connected. `shown` is the number of the clip's frame that was sent last."""

    def __init__(self, probe: Probe, clip: Clip) -> None:
        self._probe, self._clip, self.shown = probe, clip, 0
        self._images = probe.publisher(Image, "camera/image_raw", 5)
        self._infos = probe.publisher(CameraInfo, "camera/camera_info")
        self._sent: list[tuple[int, float]] = []
        self._received_s: dict[int, float] = {}
        probe.subscribe(PoseStamped, "capsule/pose", self._on_pose, 1)
        self.sent_s, self.status = 0.0, (0.0, "")
        probe.subscribe(DiagnosticStatus, "capsule/status", self._on_status, 1)
        probe.require(lambda: self.status[1])
        self.ready_s = time.perf_counter() - probe.started_s
        probe.require(lambda: self._images.get_subscription_count() and self._infos.get_subscription_count())
        probe.wait(0.5)

    def send(self, stamp: int, image: Image, timeout_s: float) -> float | None:
        """Seconds from just before the image is published until its pose is received; None if none came."""
        camera, image.header = self._clip.camera, header(stamp, "camera_optical_frame")
        self._infos.publish(info_message(image.header, camera, camera.width, camera.height))
        self.sent_s = time.perf_counter()
        self._images.publish(image)
        self._sent.append((stamp, self.sent_s))
        answered = self._probe.wait(timeout_s, lambda: stamp in self._received_s)
        return self._received_s[stamp] - self.sent_s if answered else None

    def play(self, count: int, image: Image | None = None) -> list[float | None]:
        """Sends so many frames at the camera's rate, and gives each one's delay, also if that exceeds a period."""
        clip = self._clip
        for _ in range(count):
            self._probe.wait(self.sent_s + clip.period_s - time.perf_counter())
            self.shown = self.shown if image else next(clip.order)
            self.send(time.time_ns(), image or clip.images[self.shown], clip.period_s)
        return self.last_delays_s(count)

    def last_delays_s(self, count: int) -> list[float | None]:
        sent = self._sent[len(self._sent) - count :]
        return [self._received_s[stamp] - at_s if stamp in self._received_s else None for stamp, at_s in sent]

    def _on_pose(self, pose: PoseStamped) -> None:
        self._received_s[stamp_ns(pose.header.stamp)] = time.perf_counter()

    def _on_status(self, status: DiagnosticStatus) -> None:
        """Keeps the message, and when it first came."""
        if status.message != self.status[1]:
            self.status = time.perf_counter(), status.message
