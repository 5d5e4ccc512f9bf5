"""The demo's figures, from a subscriber of its own."""

import math
import time
from collections import Counter, deque
from itertools import islice

import numpy as np
from geometry_msgs.msg import PoseStamped
from std_msgs.msg import Float64, String

from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.evaluation.similarity import apply_similarity, fit_similarity
from capsule_pose_ros.formats import topics
from capsule_pose_ros.formats.pose_rows import trajectory_from_rows
from capsule_pose_ros.formats.world_frame import is_unscaled, is_untied
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.cadence import Rate
from capsule_pose_ros.ros.node import LATCHED, best_effort
from capsule_pose_ros.ros.tools.monitor import QUEUE, Monitor

# The summary covers the last hour of a 44 fps camera.
KEPT_SAMPLES = 160_000
# A map that is not tied to the truth is fitted to it: for a line over the last so many poses, and never over fewer.
FITTED_POSES, MIN_FITTED_POSES = 1000, 20
# Until the path has left a straight line by this much, the fit cannot tell the turn about that line.
MIN_PATH_WIDTH_M = 0.002


class DemoMonitor(Monitor):
    """Prints a line a second. Its clock starts when `pose_node` has seen a frame."""

    def __init__(self, explores: bool = False) -> None:
        super().__init__("demo")
        self.poses = Rate()
        self._started_s: float | None = None
        self._latencies_ms: deque[float] = deque(maxlen=KEPT_SAMPLES)
        self._errors_mm = self._collect(topics.POSITION_ERROR, 1e3)
        self._errors_deg = self._collect(topics.ROTATION_ERROR, math.degrees(1))
        self._untied: deque[tuple[int, str, cdr.Row]] = deque(maxlen=KEPT_SAMPLES)
        self._truths: deque[tuple[int, str, cdr.Row]] = deque(maxlen=KEPT_SAMPLES)
        self.subscribe(PoseStamped, topics.POSE, self._on_pose, best_effort(QUEUE), raw=True)
        if explores:
            self.subscribe(PoseStamped, topics.TRUTH, self._on_truth, best_effort(QUEUE), raw=True)
        self.subscribe(String, topics.VIEW_ADDRESS, self._on_view, LATCHED)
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
        errors_mm, errors_deg, fit = list(self._errors_mm), list(self._errors_deg), ""
        if self._untied:
            ((frame_id, count),) = Counter(each[1] for each in self._untied).most_common(1)
            lines.append(f"  map       {count / self.poses.total:.1%} of the poses are in one map, {frame_id}")
            errors_mm, errors_deg = self._fitted_errors(frame_id, KEPT_SAMPLES)
            fit = f" are after one {'Sim(3)' if is_unscaled(frame_id) else 'rigid'} fit to the truth, and"
        if errors_mm:
            for kind, kept, unit in (("position", errors_mm, "mm"), ("rotation", errors_deg, "deg")):
                if not len(errors := np.array(kept)):
                    continue
                figures = {"median": np.median(errors), "RMSE": np.sqrt(np.mean(errors**2)), "worst": errors.max()}
                lines.append(f"  {kind}  " + ", ".join(f"{name} {value:.2f} {unit}" for name, value in figures.items()))
            lines.append(f"The errors{fit} include the noise of the simulated motion capture.")
        return "\n".join(lines)

    def _collect(self, topic: str, scale: float) -> deque[float]:
        kept: deque[float] = deque(maxlen=KEPT_SAMPLES)
        self.subscribe(Float64, topic, lambda error: kept.append(scale * error.data), best_effort(QUEUE))
        return kept

    def _fitted_errors(self, frame_id: str, count: int) -> tuple[list[float], list[float]]:
        """Millimetres and degrees, for those of the last `count` poses that are in that frame and have a truth."""
        truths = {stamp: row for stamp, _, row in islice(reversed(self._truths), 2 * count)}
        poses = islice(reversed(self._untied), count)
        rows = {stamp: row for stamp, own, row in poses if own == frame_id and stamp in truths}
        if len(rows) < MIN_FITTED_POSES:
            return [], []
        estimate = trajectory_from_rows(list(rows), list(rows.values()))
        truth = trajectory_from_rows(list(rows), [truths[stamp] for stamp in rows])
        fit = fit_similarity(estimate, truth, rigid=not is_unscaled(frame_id), may_be_straight=True)
        distances_m, angles_rad = pose_errors(apply_similarity(estimate, *fit), truth)
        is_wide = np.linalg.eigvalsh(np.cov(truth.positions_m.T))[1] > MIN_PATH_WIDTH_M**2
        return (distances_m * 1e3).tolist(), np.degrees(angles_rad).tolist() if is_wide else []

    def _on_view(self, address: String) -> None:
        print(f"Open {address.data} in a browser to watch.", flush=True)

    def _on_truth(self, message: bytes) -> None:
        self._truths.append(cdr.read_pose_stamped(message))

    def _on_pose(self, message: bytes) -> None:
        stamp, frame_id, _ = pose = cdr.read_pose_stamped(message)
        if is_untied(frame_id):
            self._untied.append(pose)
        self._started_s = self._started_s or time.monotonic()
        self._latencies_ms.append((self.now_ns() - stamp) * 1e-6)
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
        if self._untied:
            errors_mm, errors_deg = self._fitted_errors(frame_id := self._untied[-1][1], FITTED_POSES)
            position = f"{np.median(errors_mm):.2f} mm" if errors_mm else "unknown"
            rotation = (f"{np.median(errors_deg):.2f} deg" if errors_deg else "unknown") + f" in {frame_id}"
        line = f"{self.elapsed_s:4.0f} s  {rate_hz:4.1f} poses/s  {processing} a frame  error {position}, {rotation}"
        print(f"{line}  {self.message('pose_node')}", flush=True)
