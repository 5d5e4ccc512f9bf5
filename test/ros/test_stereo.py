"""Two cameras through camera_node, pose_node and the recorder."""

import itertools
import socket
import time
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo

from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.formats.messages import pose_from_message
from capsule_pose_ros.formats.recording import read_recording
from capsule_pose_ros.formats.stereo import format_stereo


class RawCameras:
    """Sends the clip's `views` as raw frames, each on a TCP port of its own, unless it is `unplugged`."""

    def __init__(self, lab, clip, *views):
        self.servers = [socket.create_server(("127.0.0.1", 0)) for _ in views]
        self.addresses = [f"tcp://127.0.0.1:{server.getsockname()[1]}" for server in self.servers]
        self.unplugged, self._clients, self._views = None, {}, views
        self._frames = itertools.cycle(frame for frame, _ in clip.circuit)
        calibration = lab.folder / "camera.yaml"
        texts = format_stereo(replace(clip.capsule.camera, readout_s=0.0001), clip.capsule.right)
        for path, text in zip((calibration, lab.folder / "camera_right.yaml"), texts, strict=True):
            path.write_text(text)
        self.arguments = {"source": self.addresses[0], "calibration": calibration, "pixel_format": "bgr8"}
        for server in self.servers:
            server.setblocking(False)
        lab.repeat(self._step, 0.1)

    def _step(self):
        frame = next(self._frames)
        for eye, view in enumerate(self._views):
            try:
                self._clients[eye] = self._clients.get(eye) or self.servers[eye].accept()[0]
                if eye != self.unplugged:
                    self._clients[eye].sendall(view(frame).tobytes())
            except OSError:
                self._clients.pop(eye, None)


def test_either_of_two_sources_carries_on_alone_in_one_process(lab, stereo_clip, rig_model):
    cameras = RawCameras(lab, stereo_clip, lambda frame: frame.image_bgr, lambda frame: frame.right_bgr)
    poses, rights = lab.listen(PoseStamped, "capsule/pose"), lab.listen(CameraInfo, "camera/right/camera_info")
    of_pose, of_camera = lab.diagnostics("pose_node"), lab.diagnostics("camera_node")
    arguments = {"right_source": cameras.addresses[1], "model": rig_model, "unmeasured_latency_s": 0}
    cameras.unplugged = 0
    graph = lab.command("localize", **cameras.arguments, **arguments, one_process=True)
    lab.wait(lambda: poses and rights and (of_pose.get("cameras"), of_pose.get("readout_ms")) == ("2", "0.1"))
    assert rights[-1].header.frame_id == lab.frame("camera_optical_frame")
    assert -rights[-1].p[3] / rights[-1].p[0] == pytest.approx(0.004)

    for cameras.unplugged, side in enumerate(("left", "right")):
        lab.wait(lambda side=side: f"no usable {side}" in of_pose["message"] and f"{side} cam" in of_camera["message"])
        lab.wait_for_later(poses, time.time_ns(), 3)
    # The right camera's own position is 4 mm from the left one's, whose path is about as long.
    for pose in list(poses):
        world_T_camera = pose_from_message(pose.pose) @ LINK_T_OPTICAL
        assert np.linalg.norm(stereo_clip.truth.positions_m - world_T_camera.position_m, axis=1).min() < 0.001
    assert graph.stop() == 0


def test_a_side_by_side_camera_is_recorded_as_two(lab, stereo_clip):
    cameras = RawCameras(lab, stereo_clip, lambda frame: np.hstack([frame.image_bgr, frame.right_bgr]))
    recorder = lab.command("record", lab.folder / "bag", "--seconds", 1, **cameras.arguments, stereo=True)
    assert recorder.wait() == 0, recorder.output
    assert "of the right camera" in recorder.output
    recording = read_recording(lab.folder / "bag")
    assert recording.right.left_T_right.matrix == pytest.approx(stereo_clip.capsule.right.left_T_right.matrix, abs=1e-6)
    twins = {frame.image_bgr.tobytes(): frame.right_bgr for frame, _ in stereo_clip.circuit}
    pairs = [frame for frame in recording.frames() if frame.right_bgr is not None]
    assert pairs and all(np.array_equal(twins[frame.image_bgr.tobytes()], frame.right_bgr) for frame in pairs)
