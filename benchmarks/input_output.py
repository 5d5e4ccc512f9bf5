"""Times image decoding, `import` and the NatNet client. Run it on a quiet machine: python benchmarks/input_output.py"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import cv2
import numpy as np
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.devices.natnet_client import NatNetClient
from capsule_pose_ros.formats.bag_writer import BagWriter
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.encodings import Encoding, decode_image
from capsule_pose_ros.formats.image import decode_compressed
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

MOCAP_HZ = 240
# A forked child would start with this process's peak memory, so it reads its own from /proc.
IMPORT = """
import pathlib, sys
from capsule_pose_ros.cli.main import main
assert main(sys.argv[1:]) == 0
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def median_ms(function: Callable[..., object], *arguments: object) -> float:
    return float(np.median(timeit.repeat(lambda: function(*arguments), number=1, repeat=50))) * 1e3


def time_decoding() -> None:
    image = SimulatedCapsule("potensic").image(1.0)
    for name in ("bgr8", "rgb8", "bgra8", "yuyv", "bayer_rggb8", "bayer_rggb16"):
        step = Encoding.named(name).row_bytes(1280)
        print(
            f"decode 720p {name}: {median_ms(decode_image, np.resize(image, step * 720), 1280, 720, step, name):.2f} ms"
        )
    print(f"decode 720p jpeg: {median_ms(decode_compressed, cv2.imencode('.jpg', image)[1]):.2f} ms")


def write_bag(folder: Path, images: list[np.ndarray], frames: int, compressed: bool) -> None:
    store = get_typestore(Stores.ROS2_JAZZY)

    def make(kind: str, *fields: object) -> object:
        return store.types[kind.replace("/", "/msg/")](*fields)

    def write(topic: str, kind: str, stamp_ns: int, *fields: object) -> None:
        header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), "phantom")
        name = kind.replace("/", "/msg/")
        bag.write(topic, name, stamp_ns, bytes(store.serialize_cdr(make(kind, header, *fields), name)))

    pose = make(
        "geometry_msgs/Pose", make("geometry_msgs/Point", 0, 0, 0), make("geometry_msgs/Quaternion", 0, 0, 0, 1)
    )
    with BagWriter(folder) as bag:
        for tick in range(5 * frames):
            stamp_ns, image = 10**9 + tick * 10**9 // MOCAP_HZ, images[tick // 5 % len(images)]
            write("/mocap/pose", "geometry_msgs/PoseStamped", stamp_ns, pose)
            if tick % 5 == 0 and compressed:
                write("/image", "sensor_msgs/CompressedImage", stamp_ns, "jpeg", cv2.imencode(".jpg", image)[1].ravel())
            elif tick % 5 == 0:
                write("/image", "sensor_msgs/Image", stamp_ns, 250, 250, "bgr8", 0, 750, image.ravel())


def time_import() -> None:
    capsule = SimulatedCapsule()
    images = [capsule.image(time_s) for time_s in range(20)]
    for frames, compressed in (1000, False), (10_000, False), (1000, True), (10_000, True):
        with tempfile.TemporaryDirectory() as scratch:
            write_bag(Path(scratch, "bag"), images, frames, compressed)
            Path(scratch, "camera.yaml").write_text(format_camera(capsule.camera))
            start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
            command = [sys.executable, "-c", IMPORT, "import", "bag", "run", "--calibration", "camera.yaml"]
            peak_kb = int(subprocess.check_output(command, cwd=scratch).split()[-1])
            wall_s, cpu_s = time.perf_counter() - start_s, sum(os.times()[2:4]) - start_cpu_s
            print(
                f"import {frames} {'jpeg' if compressed else 'raw'} 250x250 frames: {frames / wall_s:.0f} frames/s, "
                f"{frames / cpu_s:.0f} per CPU second, peak {peak_kb / 1024:.0f} MB"
            )


def serve(link: Connection) -> None:
    bodies = dict.fromkeys(("capsule", "phantom"), lambda _: Pose.identity())
    with NatNetServer(bodies, MocapSettings(rate_hz=MOCAP_HZ)) as server:
        link.send(server.address)
        link.recv()


def time_mocap(seconds: float = 10) -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    with closing(NatNetClient(ours.recv(), ["capsule", "phantom"])) as client:
        start_s, start_cpu_s, samples = time.perf_counter(), time.thread_time(), 0
        while time.perf_counter() - start_s < seconds:
            samples += len(client.poll(0.1))
        share = (time.thread_time() - start_cpu_s) / seconds
    print(f"NatNet client, two bodies: {samples / seconds:.0f} samples/s, {share:.1%} of a core")
    ours.send(None)
    server.join()


if __name__ == "__main__":
    cv2.setNumThreads(1)
    time_decoding()
    time_mocap()
    time_import()
