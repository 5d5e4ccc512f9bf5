"""Real processes on real DDS, each test in a namespace of its own. ROS is imported only where a test asks for it.

Discovery can take seconds, messages on two topics arrive in any order, and a busy node skips frames. So a test waits
for what it asserts, judges a message by its stamp, and uses `Camera.step` where it needs one particular frame.
"""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.messages import stamp_ns
from capsule_pose_ros.formats.model import find_model
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.run import write_run
from capsule_pose_ros.formats.world_frame import SIMULATED_WORLD_FRAME_ID
from capsule_pose_ros.ros.environment import use_transport_profile
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

PATIENCE_S = 300
_numbers = itertools.count()


class Process(subprocess.Popen):
    def __init__(self, command, log, environment):
        self.log = log
        with log.open("w") as output:
            super().__init__(command, stdout=output, stderr=output, env=environment, start_new_session=True)

    @property
    def output(self):
        return self.log.read_text()

    @property
    def children(self):
        """The words of each child's command, by its process id."""
        commands = {}
        for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
            with suppress(OSError):
                commands[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        return commands

    def wait(self, timeout=PATIENCE_S):
        return super().wait(timeout)

    def stop(self, number=signal.SIGINT):
        """As from a terminal, which signals the whole group."""
        os.killpg(self.pid, number)
        return self.wait()


class Lab:
    """Starts processes, and talks to them through a node of its own."""

    def __init__(self, folder):
        # rclpy's executor can die when another thread destroys a publisher.
        from capsule_pose_ros.ros.executor import QuickExecutor

        self.folder, self.namespace, self.processes = folder, f"/test_{os.getpid()}_{next(_numbers)}", []
        self.closing, self.threads, self._nodes = threading.Event(), [], []
        self.node = self.other_node("probe")
        self._executor = QuickExecutor([self.node])
        self.repeat(lambda: self._executor.run(self.closing.is_set), 0)

    def close(self):
        self.closing.set()
        self._executor.wake()
        for process in self.processes:
            if process.poll() is None:
                process.terminate()
        for each in self.threads:
            each.join()
        for process in self.processes:
            process.wait()
        self._executor.shutdown()
        for node in self._nodes:
            node.destroy_node()
            node.context.shutdown()

    def repeat(self, action, period_s):
        def loop():
            while not self.closing.wait(period_s):
                action()

        self.threads.append(threading.Thread(target=loop))
        self.threads[-1].start()

    def run(self, *command, **environment):
        environment = os.environ | {"ROS_HOME": str(self.folder / "ros_home"), "PYTHONUNBUFFERED": "1"} | environment
        self.processes.append(Process(list(map(str, command)), self.folder / f"{len(self.processes)}.log", environment))
        return self.processes[-1]

    def ros_arguments(self, **parameters):
        values = (f"{name}:={json.dumps(value, default=str)}" for name, value in parameters.items())
        return ["--ros-args", "-r", f"__ns:={self.namespace}", *(word for value in values for word in ("-p", value))]

    def node_command(self, name, **parameters):
        # On a loaded machine a frame may wait longer than a rig should allow.
        parameters = {"max_age_s": 30.0, **parameters}
        return [sys.executable, "-m", "capsule_pose_ros.cli.nodes", name, *self.ros_arguments(**parameters)]

    def start(self, name, **parameters):
        return self.run(*self.node_command(name, **parameters))

    def launch_arguments(self, **arguments):
        return [
            f"{name}:={value}" for name, value in {"namespace": self.namespace, "max_age_s": 30, **arguments}.items()
        ]

    def command(self, *words, **arguments):
        return self.run(sys.executable, "-m", "capsule_pose_ros", *words, *self.launch_arguments(**arguments))

    def other_node(self, name):
        """A node that only publishes, in a DDS participant of its own, as another process's would be."""
        import rclpy

        from capsule_pose_ros.ros.node import LeanNode

        context = rclpy.Context()
        # The nodes under test must find the profile by themselves.
        with patch.dict(os.environ):
            use_transport_profile()
            context.init(initialize_logging=False)
            self._nodes.append(LeanNode(name, namespace=self.namespace, context=context, enable_rosout=False))
        return self._nodes[-1]

    def frame(self, name):
        return f"{self.namespace[1:]}/{name}"

    def start_camera(self, **parameters):
        diagnostics, process = self.diagnostics("camera_node"), self.start("camera_node", **parameters)
        self.wait(lambda: diagnostics["message"])
        return process

    def refusal(self, process):
        """The output of a process that must end with status 1. Other waits no longer take that for a failure."""
        assert process.wait() == 1, process.output
        assert "Traceback" not in process.output
        self.processes.remove(process)
        return process.output

    def listen(self, kind, topic, qos=1000):
        """A list that grows as messages come."""
        messages = []
        self.node.create_subscription(kind, topic, lambda message: messages.append(message), qos)
        return messages

    def diagnostics(self, node):
        """A dict that follows the node's newest diagnostics: `level`, `message` and its values."""
        from diagnostic_msgs.msg import DiagnosticArray

        newest = {"level": None, "message": ""}

        def update(array):
            for status in array.status:
                if status.name == f"{self.namespace}/{node}":
                    values = {pair.key: pair.value for pair in status.values}
                    newest.update(values, level=status.level, message=status.message)

        self.node.create_subscription(DiagnosticArray, "/diagnostics", update, 100)
        return newest

    def wait(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if time.monotonic() > deadline_s or any(each.poll() == 1 for each in self.processes):
                pytest.fail("waited in vain\n" + "\n".join(f"{each.args}\n{each.output}" for each in self.processes))
            time.sleep(0.005)
        return result

    def call(self, kind, service, **fields):
        client = next((each for each in self.node.clients if each.srv_name == service), None)
        client = client or self.node.create_client(kind, service)
        self.wait(client.service_is_ready)
        reply = client.call_async(kind.Request(**fields))
        self.wait(reply.done)
        return reply.result()

    def wait_for_more(self, messages, count=1):
        """The next `count` messages."""
        start = len(messages)
        self.wait(lambda: len(messages) >= start + count)
        return messages[start : start + count]

    def wait_for_later(self, messages, since_ns, count=1):
        """The first `count` messages that are stamped after that time."""

        def later():
            found = [each for each in list(messages) if stamp_ns(each.header.stamp) > since_ns]
            return len(found) >= count and found[:count]

        return self.wait(later)

    @staticmethod
    def by_stamp(messages):
        return {stamp_ns(message.header.stamp): message for message in list(messages)}


@dataclass
class Clip:
    """Simulated video. The `circuit` adds a way back, with images of its own: repeated ones would pass for a freeze."""

    capsule: SimulatedCapsule
    frames: list[Frame]
    truth: object
    circuit: list[tuple[Frame, Pose]]

    @classmethod
    def film(cls, count, **options):
        capsule = SimulatedCapsule(seed=1001, **options)
        stamps_ns = capsule.stamps_ns(count) + 5 * 10**9
        back_ns = (stamps_ns[:-1] + np.diff(stamps_ns) // 2)[::-1]
        frames = list(capsule.frames([*stamps_ns, *back_ns]))
        circuit = [(frame, capsule.path.pose(frame.stamp_ns * 1e-9)) for frame in frames]
        return cls(capsule, frames[:count], capsule.path.trajectory(stamps_ns), circuit)


class Camera:
    """Publishes the clip's circuit without end. `truth` has `world_T_link` for each stamp sent."""

    def __init__(self, lab, clip, qos=5, compressed=False):
        from sensor_msgs.msg import CameraInfo, CompressedImage, Image

        kind, topic = (CompressedImage, "camera/image_raw/compressed") if compressed else (Image, "camera/image_raw")
        self.images = lab.node.create_publisher(kind, topic, qos)
        self.infos = lab.node.create_publisher(CameraInfo, "camera/camera_info", qos)
        self.lab, self.clip, self.model, self.truth = lab, clip, clip.capsule.camera, {}
        self.change, self.period_s = None, 0.04
        self._circuit = itertools.cycle(clip.circuit)

    def send(self, change=None, image_bgr=None, stamp=None):
        """`change(message, image_bgr)` returns the message to send in its place."""
        from capsule_pose_ros.ros.messages import header, image_message, info_message

        stamp = stamp or time.time_ns()
        if image_bgr is None:
            frame, world_T_camera = next(self._circuit)
            image_bgr, self.truth[stamp] = frame.image_bgr, world_T_camera @ LINK_T_OPTICAL.inverse()
        message = image_message(header(stamp, "camera_optical_frame"), image_bgr)
        self.infos.publish(info_message(message.header, self.model, 250, 250))
        self.images.publish(change(message, image_bgr) if change else message)
        return stamp

    def stream(self, period_s=0.04):
        """A `period_s` of None pauses it."""
        self.period_s = period_s

        def send():
            if period_s := self.period_s:
                self.send(self.change)
            self.lab.closing.wait(period_s or 0.04)

        self.lab.repeat(send, 0)
        return self

    def connect(self, period_s):
        """Instead of `stream`: sends black images until pose_node handles them. It must allow any age."""
        from sensor_msgs.msg import Image

        self._handled, self._step_ns = self.lab.listen(Image, "capsule/image"), round(period_s * 1e9)
        self.black = np.zeros((250, 250, 3), np.uint8)
        self.lab.wait(lambda: self.send(image_bgr=self.black) and (time.sleep(0.1) or self._handled))
        self._stamp = time.time_ns()
        return self

    def step(self, image_bgr=None):
        """Sends an image that is stamped one period after the last, and waits until pose_node has handled it."""
        self._stamp = self.send(image_bgr=image_bgr, stamp=self._stamp + self._step_ns)
        self.lab.wait(lambda: self._stamp in self.lab.by_stamp(self._handled[-1:]))
        return self._stamp


class MjpegServer:
    """A live camera that shows the clip slowly, with a truthful X-Timestamp on a clock of its own.

    Frames reach the client `lag_s` late. `arguments` give a graph this camera, calibrated, with a rig's model.
    """

    def __init__(self, lab, clip, model):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.server.settimeout(0.01)
        self.address = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.lag_s, self.requests, self._client, self._queue = 0.0, [], None, []
        self._jpegs = itertools.cycle([cv2.imencode(".jpg", each.image_bgr)[1].tobytes() for each, _ in clip.circuit])
        calibration, rig = lab.folder / "camera.yaml", lab.folder / "rig.yaml"
        calibration.write_text(format_camera(clip.capsule.camera))
        rig.write_text(format_rig(Rig(camera_latency_ns=1_000_000)))
        self.arguments = {"source": f"http://{self.address}/", "calibration": calibration, "rig": rig, "model": model}
        lab.repeat(self._step, 0.11)

    def _step(self):
        try:
            if not self._client:
                self._client = self.server.accept()[0]
                self._client.settimeout(5)
                self.requests.append(self._client.recv(10_000))
                self._client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=b\r\n\r\n")
            self._queue.append((time.monotonic(), next(self._jpegs)))
            while self._queue and self._queue[0][0] <= time.monotonic() - self.lag_s:
                time_s, jpeg = self._queue.pop(0)
                head = b"--b\r\nContent-Length: %d\r\nX-Timestamp: %.6f\r\n\r\n" % (len(jpeg), time_s)
                self._client.sendall(head + jpeg + b"\r\n")
        except OSError:
            self._client = self._client and self._client.close()


@pytest.fixture(scope="session")
def rig_model(tmp_path_factory):
    """The shipped model, as if it had been trained on a rig."""
    folder = shutil.copytree(find_model("phantom"), tmp_path_factory.mktemp("models") / "rig_model")
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"world_frame_id": "phantom"}))
    return folder


@pytest.fixture
def live_camera(lab, clip, rig_model):
    camera = MjpegServer(lab, clip, rig_model)
    yield camera
    camera.server.close()


@pytest.fixture(scope="session")
def compiled(clip):
    """No node should have to compile while a test, or another node, waits for it."""
    pytest.importorskip("rclpy")
    pytest.importorskip("tf2_msgs")
    from capsule_pose_ros.localization.warm_up import load_kernels

    load_kernels(mapping=True)


@pytest.fixture
def lab(tmp_path, compiled, no_pauses):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
    assert not [process.output for process in lab.processes if "Traceback" in process.output]


@pytest.fixture(scope="session")
def clip():
    return Clip.film(44)


@pytest.fixture(scope="session")
def run_folder(clip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "café run: 1"
    write_run(folder, clip.capsule.camera, clip.frames, clip.truth, SIMULATED_WORLD_FRAME_ID)
    return folder


@pytest.fixture(scope="session")
def stereo_clip():
    return Clip.film(24, baseline_m=0.004)


@pytest.fixture
def make_camera(lab, clip):
    return lambda **options: Camera(lab, clip, **options)
