"""What all tests share: ROS traffic that stays on this machine, a short recording with a known answer, and its bags."""

import gc
import os
import signal
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.ros.environment import take_own_domain

take_own_domain()
# A shell's background job ignores SIGINT, and its children would inherit that: `ros2 launch` could not be stopped.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def browser():
    """A real Chromium, which can reach loopback alone."""
    from browser import MISSING, is_installed, open_browser

    if not is_installed():
        pytest.skip(MISSING)
    with open_browser(800, 500) as opened:
        yield opened


@pytest.fixture
def no_pauses():
    """For a test whose threads play a device: a full collection of all that earlier tests left can take a second."""
    gc.disable()
    yield
    gc.enable()


def pytest_addoption(parser):
    parser.addoption("--require-ros", action="store_true", help="fail if a test is skipped for want of ROS")


def pytest_sessionfinish(session):
    if os.environ.get("PYTEST_XDIST_WORKER") or not session.config.getoption("--require-ros"):
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in terminal.stats.get("skipped", []):
        if any(module in str(report.longrepr) for module in ("rclpy", "tf2_msgs")):
            terminal.write_line(f"\n--require-ros: {report.nodeid} was skipped: {report.longrepr[-1]}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


START_NS = 1_700_000_000_123_456_789
TYPES = get_typestore(Stores.ROS2_JAZZY)


@pytest.fixture
def camera():
    return CameraModel(32, 24, 30.0, 31.0, 15.5, 11.0, "plumb_bob", (-0.1, 0.02, 0.001, 0.0, 0.0))


@pytest.fixture
def frames():
    images = np.random.default_rng(0).integers(0, 256, (20, 24, 32, 3), np.uint8)
    return [Frame(START_NS + (index + 4) * 50_000_000, image) for index, image in enumerate(images)]


@pytest.fixture
def truth():
    times_s = np.arange(150) / 100
    poses = [Pose.from_rotvec([0.02 * t, 0.01 * t * t, -0.03], [0.4 * t, 0.3, -0.5 * t]) for t in times_s]
    return Trajectory.from_poses(START_NS + np.arange(150) * 10_000_000, poses)


class Messages:
    """Each method gives a list of (topic, time, message)."""

    @staticmethod
    def make(kind, *fields):
        package, name = kind.split("/")
        return TYPES.types[f"{package}/msg/{name}"](*fields)

    def header(self, stamp_ns, frame_id):
        return self.make(
            "std_msgs/Header", self.make("builtin_interfaces/Time", *divmod(int(stamp_ns), 10**9)), frame_id
        )

    def images(self, frames, topic="/camera/image_raw"):
        def image(frame):
            header, (height, width, _) = self.header(frame.stamp_ns, "camera_optical_frame"), frame.image_bgr.shape
            if topic.endswith("compressed"):
                data = cv2.imencode(".jpg", frame.image_bgr)[1].ravel()
                return self.make("sensor_msgs/CompressedImage", header, "jpeg", data)
            return self.make("sensor_msgs/Image", header, height, width, "bgr8", 0, 3 * width, frame.image_bgr.ravel())

        return [(topic, frame.stamp_ns + 30_000_000, image(frame)) for frame in frames]

    def info(self, camera, topic="/camera/camera_info", **changes):
        lens = (
            camera.distortion_model,
            np.array(camera.distortion),
            camera.matrix.ravel(),
            np.eye(3).ravel(),
            np.zeros(12),
        )
        roi = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        info = self.make(
            "sensor_msgs/CameraInfo", self.header(START_NS, ""), camera.height, camera.width, *lens, 0, 0, roi
        )
        return [(topic, START_NS, replace(info, **changes))]

    def poses(self, trajectory, topic, frame_id="phantom"):
        def pose(stamp_ns, position_m, quat_xyzw):
            parts = self.make("geometry_msgs/Point", *position_m), self.make("geometry_msgs/Quaternion", *quat_xyzw)
            return self.make(
                "geometry_msgs/PoseStamped", self.header(stamp_ns, frame_id), self.make("geometry_msgs/Pose", *parts)
            )

        rows = zip(trajectory.stamps_ns, trajectory.positions_m, trajectory.quats_xyzw, strict=True)
        return [(topic, int(row[0]) + 2_000_000, pose(*row)) for row in rows]

    def transforms(self, trajectory, parent, child, topic="/tf"):
        def tf(stamped):
            p = stamped.pose.position
            parts = self.make("geometry_msgs/Vector3", p.x, p.y, p.z), stamped.pose.orientation
            transform = self.make("geometry_msgs/Transform", *parts)
            return self.make(
                "tf2_msgs/TFMessage", [self.make("geometry_msgs/TransformStamped", stamped.header, child, transform)]
            )

        return [(topic, at_ns, tf(stamped)) for _, at_ns, stamped in self.poses(trajectory, topic, parent)]

    def latency(self, seconds):
        return [("/camera/latency", START_NS, self.make("std_msgs/Float64", seconds))]

    @staticmethod
    def serialized(records):
        return [
            (topic, message.__msgtype__, at_ns, bytes(TYPES.serialize_cdr(message, message.__msgtype__)))
            for topic, at_ns, message in sorted(records, key=lambda record: record[1])
        ]


@pytest.fixture
def messages():
    return Messages()


@pytest.fixture
def write_bag(tmp_path):
    """Writes with rosbags, not with our own writer."""

    def write(records, storage="sqlite3", name="bag", compression=None):
        if storage == "ros1":
            path, types = tmp_path / f"{name}.bag", get_typestore(Stores.ROS1_NOETIC)
            types.register({"tf2_msgs/msg/TFMessage": TYPES.fielddefs["tf2_msgs/msg/TFMessage"]})
            writer = rosbag1.Writer(path)
        else:
            path, types = tmp_path / name, TYPES
            writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        with writer:
            connections = {}
            for topic, kind, at_ns, data in Messages.serialized(records):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=types)
                writer.write(connections[topic], at_ns, TYPES.cdr_to_ros1(data, kind) if storage == "ros1" else data)
        return path

    return write


@pytest.fixture
def motive_csv():
    """The text of an export with the given {name: trajectory} in millimetres. A body lacking a stamp is occluded."""

    def text(bodies, euler=None):
        axes = "XYZXYZ" if euler else "XYZWXYZ"
        quantities = ["Rotation"] * (len(axes) - 3) + ["Position"] * 3
        rows = [
            [
                "Format Version",
                "1.23",
                "Take Notes",
                "",
                "Rotation Type",
                euler or "Quaternion",
                "Length Units",
                "Millimeters",
            ],
            [],
            ["", "Type", *["Rigid Body"] * len(axes) * len(bodies), "Marker", "Marker", "Marker"],
            ["", "Name", *[name for name in bodies for _ in axes], "m", "m", "m"],
            ["", "ID", *['"A4"'] * (len(axes) * len(bodies) + 3)],
            ["", "", *quantities * len(bodies), *["Position"] * 3],
            ["Frame", "Time (Seconds)", *axes * len(bodies), *"XYZ"],
        ]
        cells = []
        for body in bodies.values():
            turns = (
                body.rotations.as_euler(euler, degrees=True)[:, np.argsort(list(euler))] if euler else -body.quats_xyzw
            )
            values = np.hstack([turns, body.positions_m * 1000])
            cells.append(
                {at: [f"{value:.8f}" for value in row] for at, row in zip(body.stamps_ns, values, strict=True)}
            )
        for number, at_ns in enumerate(sorted(set().union(*cells))):
            values = [cell for body in cells for cell in body.get(at_ns, [""] * len(axes))]
            rows.append([str(number), f"{at_ns / 1e9:.6f}", *values, "1.5", "2.5", "3.5"])
        return "".join(",".join(row) + "\n" for row in rows)

    return text


@pytest.fixture
def assert_same():
    def check(found, expected, tolerance=1e-7):
        np.testing.assert_array_equal(found.stamps_ns, expected.stamps_ns)
        np.testing.assert_allclose(found.positions_m, expected.positions_m, atol=tolerance)
        assert (found.rotations.inv() * expected.rotations).magnitude().max() < 10 * tolerance

    return check
