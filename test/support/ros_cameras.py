"""Cameras for the tests of the nodes, which show a simulated clip over ROS or as MJPEG."""

import itertools
import socket
import time
from dataclasses import dataclass

import cv2
import numpy as np

from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.formats.camera_yaml import format_camera
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.simulation.capsule import SimulatedCapsule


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
