"""Times image decoding and the NatNet client. Run it on a quiet machine: python benchmarks/input_output.py"""

import multiprocessing
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection

import cv2
import numpy as np

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.devices.natnet_client import NatNetClient
from capsule_pose_ros.formats.encodings import Encoding, decode_image
from capsule_pose_ros.formats.image import decode_compressed
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.natnet_server import MocapSettings, NatNetServer

MOCAP_HZ = 240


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
