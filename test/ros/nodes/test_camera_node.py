import socket
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from sensor_msgs.srv import SetCameraInfo
from std_msgs.msg import Float64

from capsule_pose_ros.core.pose import LINK_T_OPTICAL
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.messages import camera_from_info, frame_from_message, pose_from_message, stamp_ns
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.ros.messages import header, info_message
from capsule_pose_ros.ros.node import LATCHED, best_effort


class Relay:
    """A TCP server that sends `payload` ten times a second while it is plugged in."""

    def __init__(self, lab, payload, greeting=b""):
        self.server = socket.create_server(("127.0.0.1", 0))
        self.server.settimeout(0.05)
        self.port = self.server.getsockname()[1]
        self.payload, self.greeting, self.is_plugged, self.client = payload, greeting, True, None
        lab.repeat(self.step, 0.1)

    def step(self):
        try:
            if not self.is_plugged:
                raise ConnectionError
            if not self.client:
                self.client = self.server.accept()[0]
                self.client.settimeout(5)
                self.client.sendall(self.greeting)
            self.client.sendall(self.payload)
        except OSError:
            self.client = self.client and self.client.close()


def naneye_relay(lab, clip):
    return Relay(lab, cv2.cvtColor(clip.frames[0].image_bgr, cv2.COLOR_BGR2BGRA).tobytes())


def test_a_run_is_played_with_its_calibration_and_truth_and_then_ends(lab, run_folder):
    infos, truths = lab.listen(CameraInfo, "camera/camera_info"), lab.listen(PoseStamped, "camera/truth")
    images, diagnostics = lab.listen(Image, "camera/image_raw"), lab.diagnostics("camera_node")
    node = lab.run(*lab.node_command("camera_node"), "-p", f"source:='{run_folder}'")
    lab.wait(lambda: diagnostics["message"] == "the recording has ended")

    run = read_run(run_folder)
    lab.wait(lambda: len(images) + int(diagnostics["dropped_frames"]) >= len(run) - 5)
    index_of = {frame.image_bgr.tobytes(): index for index, frame in enumerate(run.frames())}
    # Each topic is connected in its own time.
    last = lab.by_stamp(images[len(images) // 2 :])
    lab.wait(lambda: max(last) in set(lab.by_stamp(infos)) & set(lab.by_stamp(truths)))
    infos, truths = lab.by_stamp(infos), lab.by_stamp(truths)
    for stamp, image in ((stamp, last[stamp]) for stamp in last if stamp >= max(min(infos), min(truths))):
        truth = run.truth().pose(index_of[frame_from_message(image).image_bgr.tobytes()])
        assert image.header.frame_id == lab.frame("camera_optical_frame")
        assert truths[stamp].header.frame_id == "replay_sim_phantom"
        assert camera_from_info(infos[stamp]).matrix == pytest.approx(run.camera.matrix)
        assert (pose_from_message(truths[stamp].pose) @ LINK_T_OPTICAL).matrix == pytest.approx(truth.matrix, abs=1e-6)
    assert node.stop() == 0


def test_set_camera_info_calibrates_a_live_camera_for_good(lab, clip):
    source = f"tcp://127.0.0.1:{naneye_relay(lab, clip).port}"
    infos, diagnostics = lab.listen(CameraInfo, "camera/camera_info"), lab.diagnostics("camera_node")
    node = lab.start("camera_node", source=source, rate_hz=10)
    lab.wait(lambda: infos and "not calibrated" in diagnostics["message"])
    assert camera_from_info(infos[-1]) is None

    def offer(camera):
        info = info_message(header(0, ""), camera, 250, 250)
        return lab.call(SetCameraInfo, "camera/set_camera_info", camera_info=info).success

    camera = clip.capsule.camera
    assert not offer(None)
    assert not offer(camera.resized(640, 480))
    assert not offer(replace(camera, fx=1e-300))
    earlier = [replace(camera, fx=fx) for fx in (140.0, 141.0)]
    assert all(map(offer, [*earlier, camera]))
    assert list(map(read_camera, sorted(lab.folder.glob("ros_home/camera_info/naneye.2*.yaml")))) == earlier
    assert read_camera(lab.folder / "ros_home/camera_info/naneye.yaml") == camera
    lab.wait(lambda: diagnostics["calibration"].endswith("naneye.yaml"))
    assert diagnostics["latency_ms"] == "uncalibrated"
    lab.wait(lambda: diagnostics["level"] == DiagnosticStatus.WARN)

    assert node.stop() == 0
    restarted_ns = time.time_ns()
    lab.start("camera_node", source=source, rate_hz=10)
    lab.wait(lambda: stamp_ns(infos[-1].header.stamp) > restarted_ns)
    assert camera_from_info(infos[-1]).matrix == pytest.approx(camera.matrix)


def test_the_latency_is_subtracted_once_and_an_unplugged_camera_returns(lab, clip):
    relay, rig = naneye_relay(lab, clip), lab.folder / "rig.yaml"
    rig.write_text(format_rig(Rig(camera_latency_ns=2 * 10**9)))
    ages_s, diagnostics = [], lab.diagnostics("camera_node")
    latencies = lab.listen(Float64, "camera/latency", LATCHED)
    lab.node.create_subscription(
        Image, "camera/image_raw", lambda image: ages_s.append(time.time() - stamp_ns(image.header.stamp) * 1e-9), 10
    )
    lab.start("camera_node", source=f"tcp://127.0.0.1:{relay.port}", rate_hz=10, rig=rig)
    assert 2 < min(lab.wait_for_more(ages_s, 5)) < 4
    assert lab.wait(lambda: latencies)[0].data == 2

    relay.is_plugged = False
    lab.wait(lambda: diagnostics["level"] == DiagnosticStatus.ERROR and diagnostics["frame_rate_hz"] == "0")
    lab.wait(lambda: str(relay.port) in diagnostics["message"] or "no whole frames" in diagnostics["message"])
    relay.is_plugged = True
    lab.wait_for_more(ages_s, 3)


def test_720p_mjpeg_arrives_whole_at_a_best_effort_subscriber_and_passes_through(lab, clip):
    jpeg = cv2.imencode(".jpg", cv2.resize(clip.frames[0].image_bgr, (1280, 720)))[1].tobytes()
    relay = Relay(
        lab,
        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg),
        b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n",
    )
    images = lab.listen(Image, "camera/image_raw", best_effort(50))
    jpegs = lab.listen(CompressedImage, "camera/image_raw/compressed")
    lab.start("camera_node", camera="potensic", source=f"http://127.0.0.1:{relay.port}/", rate_hz=10)
    lab.wait(lambda: images and jpegs)

    def has_had_a_run_without_loss():
        """With the stock shared memory, more than half are lost. A busy machine may cost one too."""
        sent = sorted(lab.by_stamp(jpegs))[-17:-2]
        return len(sent) == 15 and set(sent) <= set(lab.by_stamp(images))

    lab.wait(has_had_a_run_without_loss)
    assert jpegs[-1].data.tobytes() == jpeg
    expected = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(frame_from_message(images[-1]).image_bgr, expected)
