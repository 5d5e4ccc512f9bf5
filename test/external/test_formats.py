"""Real files from other projects: each gives the right values, or a message that names the cause."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from capsule_pose_ros.cli.main import main
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats import natnet
from capsule_pose_ros.formats.bag import Bag
from capsule_pose_ros.formats.bag_run import BagRun
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.poses import read_poses

FORMATS = Path(__file__).resolve().parents[3] / "shared/formats"
pytestmark = pytest.mark.skipif(not FORMATS.is_dir(), reason="the outside files are not here")


def files(pattern):
    return pytest.mark.parametrize("path", sorted(FORMATS.glob(pattern)), ids=lambda path: path.name)


@files("camera_info/*")
def test_calibrations(path):
    fields, camera = yaml.safe_load(path.read_text()), read_camera(path)
    assert (camera.width, camera.height) == (fields["image_width"], fields["image_height"])
    assert camera.matrix.ravel().tolist() == fields["camera_matrix"]["data"]
    assert camera.distortion_model == fields["distortion_model"]
    assert list(camera.distortion) == fields["distortion_coefficients"]["data"]


@files("motive_csv/*quat*")
def test_motive_quaternions_also_with_semicolons_and_decimal_commas(path, tmp_path):
    rows = list(csv.reader(path.read_text().splitlines()))
    expected = np.array([row[1:9] for row in rows[7:] if row[2]], float)
    european = [[cell.replace(".", ",") for cell in row] for row in rows]
    with (tmp_path / "european.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(european)
    for poses in read_poses(path), read_poses(tmp_path / "european.csv"):
        found = np.column_stack([poses.stamps_ns / 1e9, poses.quats_xyzw, poses.positions_m])
        np.testing.assert_allclose(found, expected, atol=2e-6)


def test_motive_euler_angles_hold_the_markers_still_on_the_body():
    path = FORMATS / "motive_csv/v122_euler_nounits_rbm.csv"
    with pytest.raises(InputError, match="--body: RigidBody 01, RigidBody 02"):
        read_poses(path)
    with pytest.raises(InputError, match="--units"):
        read_poses(path, "RigidBody 01")
    poses = read_poses(path, "RigidBody 01", units="cm")
    marker_m = np.genfromtxt(path, delimiter=",", skip_header=7, usecols=(14, 15, 16)) / 100
    assert len(poses) == 227
    assert np.nanstd(poses.rotations.inv().apply(marker_m - poses.positions_m), axis=0).max() < 0.0005


def test_a_motive_export_without_bodies():
    with pytest.raises(InputError, match="no rigid bodies"):
        read_poses(FORMATS / "motive_csv/v123_mm_no_bodies_converter.csv")


@files("natnet/*/*.bin")
def test_natnet_packets(path):
    message, payload = natnet.unpack(path.read_bytes())
    assert len(payload) == path.stat().st_size - 4
    if message == natnet.Message.FRAME:
        expected = json.loads((FORMATS / "natnet/decoded.json").read_text())[f"{path.parent.name}/{path.name}"]
        version = tuple(map(int, expected["natnet"].split(".")))
        frame = natnet.decode_frame(payload, version)
        bodies = {
            b["id"]: natnet.Body((*b["pos"], *b["quat_xyzw"]), b["valid"] is not False) for b in expected["bodies"]
        }
        assert (frame.number, frame.bodies) == (expected["frame"], bodies)
        assert frame.seconds == expected.get("timestamp", expected.get("latency"))
        assert [frame.exposure_ticks, frame.transmit_ticks] == expected.get("mid_recv_tx", [0, 0, 0])[::2]
        for size in range(len(payload)):
            with pytest.raises(natnet.PacketError):
                natnet.decode_frame(payload[:size], version)
    elif message == natnet.Message.MODELS:
        oracle = pytest.importorskip("natnet")
        buffer = oracle.packet_buffer.PacketBuffer(payload)
        bodies = oracle.DataDescriptions.read_from_buffer(buffer, oracle.Version(3, 0)).rigid_bodies
        assert natnet.decode_body_names(payload, (3, 0)) == {body.id_num: body.name for body in bodies}
    elif path.name == "serverinfo_packet_v3.bin":
        expected = natnet.ServerInfo("Motive", (2, 1, 0, 0), (3, 0), 3_312_787, 1511, True, "239.255.42.99")
        assert natnet.decode_server_info(payload) == expected
    elif message == natnet.Message.SERVER_INFO:
        assert natnet.decode_server_info(payload).version == (2, int(path.name.split(".")[1]))


def test_ros1_bags():
    bag = FORMATS / "rosbag1/rbm_test.bag"
    with pytest.raises(InputError, match="--topic: /camera/odom/sample, /vicon"):
        read_poses(bag)
    assert len(read_poses(bag, topic="/camera/odom/sample")) == 228
    vicon = read_poses(bag, body="t265_tracker")
    assert (len(vicon), vicon.stamps_ns[0], vicon.positions_m[0, 0]) == (57, 1594684035_573823800, -1.0275484874791208)
    turtle = read_poses(FORMATS / "rosbag1/webviz_example_bz2.bag", body="turtle2")
    assert (len(turtle), turtle.stamps_ns[0], list(turtle.positions_m[0])) == (
        1344,
        1396293888_056065082,
        [4, 9.088889122009277, 0],
    )


@files("rosbag2/alltypes*")
def test_bags_with_every_message_type(path):
    for topic, position_m in ("geometry_msgs/pose_stamped", [1, 2, 3]), ("nav_msgs/odometry", [1, 2, 0]):
        assert list(read_poses(path, topic=f"/test/{topic}").positions_m[0]) == position_m
    for topic, cause in ("image", "has 30 bytes"), ("compressed_image", "cut short"):
        run = BagRun(path, image_topic=f"/test/sensor_msgs/{topic}")
        assert (run.camera.width, run.camera.fx, run.camera.distortion[1]) == (640, 525, -0.2)
        with pytest.raises(InputError, match=cause):
            list(run.frames())


@files("rosbag2/*")
def test_every_ros2_bag_is_counted_and_names_why_it_is_no_run(path, tmp_path, capsys):
    assert main(["import", str(path), str(tmp_path / "run")]) == 1
    cause = "no messages" if "empty" in path.name else "2 image topics" if "alltypes" in path.name else "no image topic"
    assert cause in capsys.readouterr().err
    if (path / "metadata.yaml").exists() and "empty" not in path.name:
        metadata = yaml.safe_load((path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
        assert Bag(path).counts.total() == metadata["message_count"]
