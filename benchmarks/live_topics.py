"""What each of pose_node's optional topics and services costs the poses, with a usual map and a tenfold one."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from live_graph import CLIP_FRAMES, Clip, Probe, TimedCamera, running  # isort: skip

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from large_model import large_model
from nav_msgs.msg import Path as PathMessage
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from visualization_msgs.msg import Marker

from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.formats.model import write_model
from capsule_pose_ros.ros import cdr
from capsule_pose_ros.ros.messages import pose_message

# Coverage comes before the clearance, which shares its mesh but is sent before that is ready.
TOPICS = {
    "capsule/path": PathMessage,
    "capsule/image": Image,
    "capsule/state": Marker,
    "capsule/map": PointCloud2,
    "capsule/patches": PointCloud2,
    "capsule/wall": Marker,
    "capsule/coverage": Float64,
    "capsule/clearance": Float64,
}
PRIOR_RATES_HZ = 30, 300
PRIOR_COVARIANCE = np.diag([0.002**2] * 3 + [0.05**2] * 3)
PATIENCE_S = 120
# Starts something. It gives a test of whether that has answered, or None if there is nothing to wait for.
Trial = Callable[[], Iterator[Callable[[], object] | None]]


def trials(probe: Probe, camera: TimedCamera, clip: Clip, folder: Path) -> dict[str, Trial]:
    clients = {
        name: probe.create_client(kind, name)
        for name, kind in [
            ("pose_node/set_parameters", SetParameters),
            ("capsule/reset", Trigger),
            ("capsule/save_model", Trigger),
        ]
    }
    priors = probe.publisher(PoseWithCovarianceStamped, "capsule/prior")

    def nothing() -> Iterator[None]:
        yield None

    def listen(topic: str) -> Iterator[Callable[[], object]]:
        sizes: list[int] = []
        subscription = probe.subscribe(TOPICS[topic], topic, lambda message: sizes.append(len(message)), 1, raw=True)
        yield lambda: sizes
        probe.destroy_subscription(subscription)

    def send_priors(rate_hz: float) -> Iterator[None]:
        messages = []
        for truth in clip.truth:
            stamped = pose_message(0, "sim_phantom", truth @ LINK_T_OPTICAL.inverse())
            prior = PoseWithCovarianceStamped(header=stamped.header)
            prior.pose.pose, prior.pose.covariance = stamped.pose, PRIOR_COVARIANCE.ravel()
            messages.append(serialize_message(prior))
        timer = probe.every(1 / rate_hz, lambda: priors.publish(cdr.restamped(messages[camera.shown], time.time_ns())))
        yield None
        probe.destroy_timer(timer)

    def call(service: str, **fields: object) -> Iterator[Callable[[], object]]:
        reply = clients[service].call_async(clients[service].srv_type.Request(**fields))
        yield reply.done
        result = getattr(reply.result(), "results", [reply.result()])[0]
        if not getattr(result, "success", None) and not getattr(result, "successful", None):
            raise SystemExit(f"{service} has failed: {result}")

    def setting(name: str, value: object) -> Trial:
        return partial(call, "pose_node/set_parameters", parameters=[Parameter(name, value=value).to_parameter_msg()])

    return {
        "nothing": nothing,
        **{f"capsule/prior at {rate_hz} Hz": partial(send_priors, rate_hz) for rate_hz in PRIOR_RATES_HZ},
        **{topic: partial(listen, topic) for topic in TOPICS},
        "capsule/reset": partial(call, "capsule/reset"),
        "setting position_tolerance_m": setting("position_tolerance_m", 0.004),
        "setting model": setting("model", str(folder / "model")),
        "setting explore": setting("explore", True),
        "capsule/save_model": partial(call, "capsule/save_model"),
        "capsule/coverage, exploring": partial(listen, "capsule/coverage"),
    }


def run_trial(probe: Probe, camera: TimedCamera, clip: Clip, trial: Trial, seconds: float) -> str:
    """Frames go on until the answer has come, and for so many seconds more."""
    frames, before_s = 0, probe.cpu_s("pose_node")
    with contextmanager(trial)() as has_answered:
        while has_answered and not has_answered() and frames * clip.period_s < PATIENCE_S:
            frames += len(camera.play(1))
        answer = f"{frames * clip.period_s:.2f}" if has_answered else ""
        frames += len(camera.play(round(seconds / clip.period_s)))
        probe.wait(clip.period_s / 2)
    delays_ms = [1e3 * each for each in camera.last_delays_s(frames) if each]
    median_ms, worst_ms = np.percentile(delays_ms or [np.nan], [50, 100])
    share = (probe.cpu_s("pose_node") - before_s) / (frames * clip.period_s)
    return f"{answer} | {median_ms:.1f} | {worst_ms:.1f} | {frames - len(delays_ms)} of {frames} | {share:.0%}"


def topics(options: argparse.Namespace) -> None:
    clip = Clip("naneye", CLIP_FRAMES)
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as name:
            folder, model = Path(name), large_model(copies)
            write_model(folder / "model", model)
            # The node saves its map again when it ends, in a dated folder there.
            arguments = {"camera": "none", "model": folder / "model", "save_to": folder / "saved"}
            with running(environment={"ROS_HOME": name}, **arguments) as probe:
                camera = TimedCamera(probe, clip)
                chosen = trials(probe, camera, clip, folder)
                camera.play(20)
                print(f"\n{len(model.arrays.ids):,} landmarks, ready after {camera.ready_s:.1f} s")
                print("| | Answer, s | Median, ms | Slowest, ms | Frames without a pose | CPU |\n|---|" + "--:|" * 5)
                for title, trial in chosen.items():
                    if any(word in title for word in options.only):
                        print(
                            f"| {title} | {run_trial(probe, camera, clip, trial, options.seconds / 10)} |", flush=True
                        )
                print(f"Peak memory: {probe.memory_mb('pose_node', 'VmHWM'):.0f} MB")
