"""Times the live graph over DDS: latency, delivery, start-up, idle cost, status and mocap. Takes about two minutes.

python benchmarks/live.py [latency] [delivery] [mocap] [--model MODEL] [--seconds N]
"""

import argparse
import time

from live_graph import Clip, TimedCamera, running  # isort: skip

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, Image

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.ros.messages import header, image_message, pose_message
from capsule_pose_ros.ros.node import best_effort
from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

MOCAP_RATE_HZ = 240


def latency(model: str, seconds: float) -> None:
    for name in ("naneye", "potensic"):
        clip = Clip(name, 100)
        with running(camera="none", model=model) as probe:
            camera = TimedCamera(probe, clip)

            def play(count: int, image: Image | None = None, clip: Clip = clip, camera: TimedCamera = camera) -> list:
                delays_s = []
                for _ in range(count):
                    probe.wait(camera.sent_s + clip.period_s - time.perf_counter())
                    delays_s.append(camera.send(time.time_ns(), image or clip.images[next(clip.order)], clip.period_s))
                return delays_s

            play(10)
            cpu_s, delays_s = probe.cpu_s("pose_node"), play(round(seconds / clip.period_s))
            cpu_ms = (probe.cpu_s("pose_node") - cpu_s) / len(delays_s) * 1e3
            answered_ms = [delay_s * 1e3 for delay_s in delays_s if delay_s]
            if not answered_ms:
                print(f"{name}: {model} gave no poses")
                continue
            median_ms, p99_ms = np.percentile(answered_ms, [50, 99])
            print(f"{name}, {clip.camera.width}x{clip.camera.height}, at the camera's rate")
            print(f"  image published to pose received: median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms")
            print(f"  {len(answered_ms)} of {len(delays_s)} frames had a pose, for {cpu_ms:.2f} ms of CPU each")

            black = image_message(header(0, ""), np.zeros((clip.camera.height, clip.camera.width, 3), np.uint8))
            play(1, black)
            print(f"  lens covered: `{camera.status[1]}` after {(camera.status[0] - camera.sent_s) * 1e3:.1f} ms")
            play(round(1 / clip.period_s), black)
            print(f"  lens free: a pose for good frame {np.argmax([bool(delay) for delay in play(20)]) + 1}")
            probe.wait(1)
            periods = (camera.status[0] - camera.sent_s) / clip.period_s
            print(f"  camera stopped: `{camera.status[1]}` after {periods:.1f} frame periods")
            peak_mb = probe.memory_mb("pose_node", "VmHWM")
            print(f"  pose_node: ready after {camera.ready_s:.2f} s, peak memory {peak_mb:.0f} MB")
            print(f"  pose_node, idle: {probe.core_share('pose_node', 5):.1%} of a core")


def delivery(model: str, seconds: float) -> None:
    def stamp_of(message: CameraInfo | Image) -> int:
        return stamp_ns(message.header.stamp)

    with running(camera="potensic", model=model, mocap="none") as probe:
        sent = probe.listen(CameraInfo, "camera/camera_info", keep=stamp_of)
        whole = probe.listen(Image, "camera/image_raw", best_effort(5), stamp_of)
        probe.require(lambda: sent and whole)
        first = len(sent)
        probe.wait(seconds)
        counted = sent[first:]
        probe.wait(0.5)
    print(f"720p from camera_node, {len(counted) / seconds:.1f} frames/s")
    print(f"  {len(set(counted) & set(whole))} of {len(counted)} frames arrived whole at a best-effort subscriber")


def mocap(model: str, seconds: float) -> None:
    def circle(stamp: int) -> Pose:
        return Pose.from_rotvec(0.02 * np.array([np.cos(stamp * 1e-9), np.sin(stamp * 1e-9), 0]), [0, 0, 1])

    print(f"mocap_node at {MOCAP_RATE_HZ} Hz")
    with NatNetServer({"capsule": circle}, MocapSettings(rate_hz=MOCAP_RATE_HZ)) as server:
        for source in (server.address, "tracker"):
            with running(with_pose_node=False, camera="none", mocap=source) as probe:

                def publish(topic: str, rate_hz: float) -> None:
                    publisher = probe.publisher(PoseStamped, topic)
                    probe.every(
                        1 / rate_hz, lambda: publisher.publish(pose_message(now := time.time_ns(), "", circle(now)))
                    )

                if source == "tracker":
                    publish(source, MOCAP_RATE_HZ)
                truths = probe.listen(PoseStamped, "mocap/pose")
                probe.require(lambda truths=truths: truths)
                alone = probe.core_share("mocap_node", seconds / 2)
                publish("capsule/pose", 44)
                infos = probe.publisher(CameraInfo, "camera/camera_info")
                probe.subscribe(
                    PoseStamped, "capsule/pose", lambda pose, to=infos: to.publish(CameraInfo(header=pose.header)), 1
                )
                scoring = probe.core_share("mocap_node", seconds / 2)
            kind = "a topic" if source == "tracker" else "NatNet"
            print(f"  from {kind}: {alone:.1%} of a core alone, {scoring:.1%} while scoring 44 poses/s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, delivery, mocap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.model, arguments.seconds)
