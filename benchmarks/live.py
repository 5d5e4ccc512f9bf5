"""Times the live graph over DDS. All parts take about five minutes, and twice that with a baseline.

python benchmarks/live.py [latency] [graph] [topics] [delivery] [mocap] [--baseline CHECKOUT] [--model MODEL]

A baseline is another version's folder, such as `git worktree add ../old 6b20f1f` makes of 0.1.0. It runs with its own
shipped model. The versions take turns, so that a change of the machine's load meets both.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from live_graph import CLIP_FRAMES, HERE, Clip, Probe, TimedCamera, running  # isort: skip

import numpy as np
from geometry_msgs.msg import PoseStamped
from live_topics import topics
from sensor_msgs.msg import CameraInfo, Image

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.ros.messages import header, image_message, pose_message
from capsule_pose_ros.ros.node import best_effort
from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

MOCAP_RATE_HZ = 240


def versions(options: argparse.Namespace) -> dict[str, dict[str, object]]:
    """The arguments of `running` for each."""
    ours = {"ours": {"checkout": HERE, "model": options.model}}
    return ours | ({"baseline": {"checkout": options.baseline}} if options.baseline else {})


def turns(contenders: dict, options: argparse.Namespace) -> list[tuple[str, dict]]:
    """There and back again."""
    order = list(contenders.items())
    return [each for turn in range(options.turns) for each in (order[::-1] if turn % 2 else order)]


def print_delays(delays_s: dict[str, list[float | None]], cpu_s: dict[str, float]) -> None:
    figures = {}
    for name, each in delays_s.items():
        answered_ms = [delay_s * 1e3 for delay_s in each if delay_s] or [np.nan]
        figures[name] = np.array([*np.percentile(answered_ms, [50, 99]), cpu_s[name] / len(each) * 1e3])
        text = "median {:.2f} ms, p99 {:.2f} ms, {:.2f} ms of CPU a frame".format(*figures[name])
        print(f"  {name}: {text}; {sum(map(bool, each))} poses for {len(each)} frames")
    for name in sorted(figures.keys() - {"baseline"}) if "baseline" in figures else ():
        print(
            "  {} over the baseline: median {:.2f}, p99 {:.2f}, CPU {:.2f}".format(
                name, *figures[name] / figures["baseline"]
            )
        )


def latency(options: argparse.Namespace) -> None:
    for name in options.cameras:
        clip, delays_s, cpu_s, notes = Clip(name, CLIP_FRAMES), defaultdict(list), defaultdict(float), []
        for version, arguments in turns(versions(options), options):
            with running(camera="none", **arguments) as probe:
                camera = TimedCamera(probe, clip)
                camera.play(10)
                before_s = probe.cpu_s("pose_node")
                delays_s[version] += camera.play(round(options.seconds / clip.period_s))
                cpu_s[version] += probe.cpu_s("pose_node") - before_s
                notes = notes or faults_and_rest(probe, camera, clip)
        print(
            f"{name}, {clip.camera.width}x{clip.camera.height}: image published to pose received, at the camera's rate"
        )
        print_delays(delays_s, cpu_s)
        print(*notes, sep="\n")


def faults_and_rest(probe: Probe, camera: TimedCamera, clip: Clip) -> list[str]:
    black = image_message(header(0, ""), np.zeros((clip.camera.height, clip.camera.width, 3), np.uint8))
    camera.play(1, black)
    notes = [f"lens covered: `{camera.status[1]}` after {(camera.status[0] - camera.sent_s) * 1e3:.1f} ms"]
    camera.play(round(1 / clip.period_s), black)
    notes.append(f"lens free: a pose for good frame {np.argmax([bool(delay) for delay in camera.play(20)]) + 1}")
    probe.wait(1)
    periods = (camera.status[0] - camera.sent_s) / clip.period_s
    notes.append(f"camera stopped: `{camera.status[1]}` after {periods:.1f} frame periods")
    notes.append(f"ready after {camera.ready_s:.2f} s, peak memory {probe.memory_mb('pose_node', 'VmHWM'):.0f} MB")
    notes.append(f"idle: {probe.core_share('pose_node', 3):.1%} of a core")
    return [f"  ours, {note}" for note in notes]


def graph(options: argparse.Namespace) -> None:
    """camera_node plays a run, and stamps each frame when it is due. Its CPU time includes decoding the files."""
    contenders = versions(options)
    contenders["ours in one process"] = contenders["ours"] | {"one_process": True}
    for name in options.cameras:
        clip, delays_s, cpu_s = Clip(name, CLIP_FRAMES), defaultdict(list), defaultdict(float)
        with tempfile.TemporaryDirectory() as folder:
            write_run(Path(folder, "run"), clip.camera, clip.frames, None, "sim_phantom")
            for version, arguments in turns(contenders, options):
                nodes = ["camera_pose_node"] if "one_process" in arguments else ["camera_node", "pose_node"]
                with running(camera=name, source=Path(folder, "run"), loop=True, **arguments) as probe:
                    ages_s = probe.listen(PoseStamped, "capsule/pose", 1, age_s)
                    probe.require(lambda ages_s=ages_s: len(ages_s) > 10)
                    ages_s.clear()
                    before_s = sum(map(probe.cpu_s, nodes))
                    probe.wait(options.seconds)
                    cpu_s[version] += sum(map(probe.cpu_s, nodes)) - before_s
                    delays_s[version] += ages_s + [None] * (round(options.seconds / clip.period_s) - len(ages_s))
        print(f"{name}: capture to pose received, through camera_node")
        print_delays(delays_s, cpu_s)


def age_s(pose: PoseStamped) -> float:
    return (time.time_ns() - stamp_ns(pose.header.stamp)) * 1e-9


def delivery(options: argparse.Namespace) -> None:
    def stamp_of(message: CameraInfo | Image) -> int:
        return stamp_ns(message.header.stamp)

    with running(camera="potensic", model=options.model, mocap="none") as probe:
        sent = probe.listen(CameraInfo, "camera/camera_info", keep=stamp_of)
        whole = probe.listen(Image, "camera/image_raw", best_effort(5), stamp_of)
        probe.require(lambda: sent and whole)
        first = len(sent)
        probe.wait(options.seconds)
        counted = sent[first:]
        probe.wait(0.5)
    print(f"720p from camera_node, {len(counted) / options.seconds:.1f} frames/s")
    print(f"  {len(set(counted) & set(whole))} of {len(counted)} frames arrived whole at a best-effort subscriber")


def circle(stamp: int) -> Pose:
    return Pose.from_rotvec(0.02 * np.array([np.cos(stamp * 1e-9), np.sin(stamp * 1e-9), 0]), [0, 0, 1])


def mocap(options: argparse.Namespace) -> None:
    print(f"mocap_node at {MOCAP_RATE_HZ} Hz, in shares of a core")
    with NatNetServer({"capsule": circle}, MocapSettings(rate_hz=MOCAP_RATE_HZ)) as server:
        for kind, source in (("NatNet", server.address), ("a topic", "tracker")):
            shares = defaultdict(list)
            for version, arguments in turns(versions(options), options):
                with running(arguments["checkout"], "mocap_node", mocap=source) as probe:
                    shares[version].append(mocap_shares(probe, source, options.seconds / 2))
            for version, each in shares.items():
                print(
                    "  from {}, {}: {:.1%} alone, {:.1%} while scoring 44 poses/s".format(
                        kind, version, *np.mean(each, 0)
                    )
                )


def mocap_shares(probe: Probe, source: str, seconds: float) -> tuple[float, float]:
    def publish(topic: str, rate_hz: float) -> None:
        publisher = probe.publisher(PoseStamped, topic)
        probe.every(1 / rate_hz, lambda: publisher.publish(pose_message(now := time.time_ns(), "", circle(now))))

    if source == "tracker":
        publish(source, MOCAP_RATE_HZ)
    truths = probe.listen(PoseStamped, "mocap/pose")
    probe.require(lambda: truths)
    alone = probe.core_share("mocap_node", seconds)
    publish("capsule/pose", 44)
    infos = probe.publisher(CameraInfo, "camera/camera_info")
    probe.subscribe(PoseStamped, "capsule/pose", lambda pose: infos.publish(CameraInfo(header=pose.header)), 1)
    return alone, probe.core_share("mocap_node", seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, graph, topics, delivery, mocap)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--model", default="phantom")
    parser.add_argument("--cameras", nargs="+", default=["naneye", "potensic"])
    parser.add_argument("--seconds", type=float, default=10, help="of each turn")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10], help="the sizes of the map, for `topics`")
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="the rows of `topics` that hold one")
    arguments = parser.parse_args()
    if Path(arguments.model).exists():
        arguments.model = str(Path(arguments.model).resolve())
    for part in arguments.parts:
        parts[part](arguments)
