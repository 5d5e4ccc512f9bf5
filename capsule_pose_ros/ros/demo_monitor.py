"""The demo's figures, from a subscriber of its own."""

import math
import time
from collections import deque
from functools import partial

import numpy as np
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Float64

from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.monitor import QUEUE, Monitor
from capsule_pose_ros.ros.node import best_effort

# The summary covers the last hour of a 44 fps camera.
KEPT_SAMPLES = 160_000


class DemoMonitor(Monitor):
    """Prints a line a second. Its clock starts when `pose_node` has seen a frame."""

    def __init__(self) -> None:
        super().__init__("demo")
        self.poses = Rate()
        self._started_s: float | None = None
        self._latencies_ms: deque[float] = deque(maxlen=KEPT_SAMPLES)
        self._errors: dict[str, deque[float]] = {kind: deque(maxlen=KEPT_SAMPLES) for kind in ("position", "rotation")}
        self.subscribe(PoseStamped, "capsule/pose", self._on_pose, best_effort(QUEUE))
        for kind, errors in self._errors.items():
            self.subscribe(
                Float64,
                f"mocap/{kind}_error",
                partial(lambda to, error: to.append(error.data), errors),
                best_effort(QUEUE),
            )
        self.every(1.0, self._print_line)

    @property
    def elapsed_s(self) -> float:
        return 0.0 if self._started_s is None else time.monotonic() - self._started_s

    def summary(self) -> str:
        if not self.poses.total:
            return "No pose was published."
        counts = (self.value("pose_node", key).replace("unknown", "0") for key in ("frames", "dropped_frames", "poses"))
        frames, dropped, poses = map(int, counts)
        share = f"; {poses / (frames + dropped):.1%} of frames had one" if frames else ""
        median_ms, p99_ms = np.percentile(self._latencies_ms, [50, 99])
        lines = [
            f"Simulated stomach, {self.elapsed_s:.1f} s:",
            f"  poses     {self.poses.total}, at {self.poses.total / self.elapsed_s:.1f} a second{share}",
            f"  latency   median {median_ms:.1f} ms, p99 {p99_ms:.1f} ms from exposure to pose, rendering included",
        ]
        if all(self._errors.values()):
            for kind, scale, unit in (("position", 1e3, "mm"), ("rotation", math.degrees(1), "deg")):
                errors = np.array(self._errors[kind]) * scale
                figures = {"median": np.median(errors), "RMSE": np.sqrt(np.mean(errors**2)), "worst": errors.max()}
                lines.append(f"  {kind}  " + ", ".join(f"{name} {value:.2f} {unit}" for name, value in figures.items()))
            lines.append("The errors include the noise of the simulated motion capture.")
        return "\n".join(lines)

    def _on_pose(self, pose: PoseStamped) -> None:
        self._started_s = self._started_s or time.monotonic()
        self._latencies_ms.append((self.now_ns() - stamp_ns(pose.header.stamp)) * 1e-6)
        self.poses.count()

    def _print_line(self) -> None:
        rate_hz = self.poses.take_hz()
        if self.value("pose_node", "frames") in ("0", "unknown"):
            return
        self._started_s = self._started_s or time.monotonic()

        def figure(node: str, key: str, unit: str) -> str:
            value = self.value(node, key)
            return value if value == "unknown" else f"{float(value):.2f} {unit}"

        processing = figure("pose_node", "processing_ms", "ms")
        position = figure("mocap_node", "position_error_mm", "mm")
        rotation = figure("mocap_node", "rotation_error_deg", "deg")
        line = f"{self.elapsed_s:4.0f} s  {rate_hz:4.1f} poses/s  {processing} a frame  error {position}, {rotation}"
        print(f"{line}  {self.message('pose_node')}", flush=True)
