import array
import signal
import time
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("tf2_msgs")

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import Float64
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker

from capsule_pose_ros.core.estimate import error_bounds
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.formats.messages import pose_from_message, stamp_ns
from capsule_pose_ros.formats.rig import Rig, format_rig
from capsule_pose_ros.ros.cadence import WINDOW_STEPS
from capsule_pose_ros.ros.messages import byte_array, header, image_message, info_message
from capsule_pose_ros.ros.node import LATCHED, best_effort
from capsule_pose_ros.ros.nodes.status import HEARTBEAT_PERIOD_S, MAX_FRAME_PERIOD_S, STOPPED
from capsule_pose_ros.simulation.true_wall import TrueWall


def assert_near(message, truth):
    miss = truth.inverse() @ pose_from_message(message)
    assert np.linalg.norm(miss.position_m) < 0.005
    assert np.linalg.norm(miss.rotvec_rad) < np.radians(5)


def edited(**fields):
    def change(message, _):
        for name, value in fields.items():
            setattr(message, name, value)
        return message

    return change


def wait_for_status(lab, statuses, text):
    start = len(statuses)
    return lab.wait(lambda: next((status for status in statuses[start:] if text in status.message), None))


def test_pose_odometry_and_tf_agree_for_a_turned_and_shifted_camera(lab, make_camera):
    poses, tf = lab.listen(PoseStamped, "capsule/pose"), lab.listen(TFMessage, "/tf")
    odometry = lab.listen(Odometry, "capsule/odometry", best_effort(100))
    with_deadline = lab.listen(Odometry, "capsule/odometry", QoSProfile(depth=1, deadline=Duration(seconds=0.2)))
    static = lab.listen(TFMessage, "/tf_static", LATCHED)
    node = lab.start(
        "pose_node", camera_xyz_m=[0.012, 0.0, 0.0], camera_rpy_rad=[0.0, 0.0, 0.5], world_frame_id="phantom"
    )
    camera = make_camera().stream()

    def links():
        return lab.by_stamp(message.transforms[0] for message in list(tf))

    def on_every_topic():
        stamps = set(links()).intersection(*map(lab.by_stamp, (poses, odometry)))
        return len(stamps) >= 20 and stamps

    stamps = lab.wait(lambda: static and with_deadline and on_every_topic())
    link_T_body = Pose.from_rotvec([0.012, 0, 0], [0, 0, 0.5])
    (mounting,) = static[0].transforms
    assert (mounting.header.frame_id, mounting.child_frame_id) == (
        lab.frame("capsule_link"),
        lab.frame("camera_optical_frame"),
    )
    assert pose_from_message(mounting.transform).matrix == pytest.approx((link_T_body @ LINK_T_OPTICAL).matrix)
    transforms, odometry, poses = links(), lab.by_stamp(odometry), lab.by_stamp(poses)
    for stamp, pose in ((stamp, poses[stamp]) for stamp in stamps):
        assert_near(pose.pose, camera.truth[stamp] @ link_T_body.inverse())
        assert pose.header == transforms[stamp].header == odometry[stamp].header
        assert pose.header.frame_id == "sim_phantom"
        assert transforms[stamp].child_frame_id == odometry[stamp].child_frame_id == lab.frame("capsule_link")
        assert pose_from_message(transforms[stamp].transform).matrix == pytest.approx(
            pose_from_message(pose.pose).matrix
        )
        assert odometry[stamp].pose.pose == pose.pose
        for covariance in (odometry[stamp].pose.covariance, odometry[stamp].twist.covariance):
            assert np.linalg.eigvalsh(covariance.reshape(6, 6)).min() > 0
    assert "Tolerances: " in node.output
    assert node.stop() == 0


def test_the_map_the_wall_and_the_clearance_go_to_whoever_listens(lab, make_camera, clip):
    lab.start("pose_node")
    camera, walls = make_camera().stream(), lab.listen(Marker, "capsule/wall", LATCHED)
    clearances, shares = lab.listen(Float64, "capsule/clearance"), lab.listen(Float64, "capsule/coverage")
    clouds = lab.listen(PointCloud2, "capsule/map", LATCHED)
    paths, states = lab.listen(Path, "capsule/path"), lab.listen(Marker, "capsule/state")
    images = lab.listen(Image, "capsule/image")
    lab.wait(lambda: clouds and paths and len(paths[-1].poses) > 3 and states and "tracking" in states[-1].text)
    points_m = np.frombuffer(clouds[0].data, "<f4").reshape(clouds[0].width, 3)
    assert 0.1 < np.ptp(points_m, axis=0).max() < 0.4
    lab.wait(lambda: images and (np.reshape(images[-1].data, (-1, 3)).argmax(axis=1) == 1).sum() > 50)
    # RViz forgets the map when it resets, and does not subscribe anew.
    lab.wait(lambda: len(clouds) > 1)

    marker = lab.wait(lambda: walls)[0]
    corners_m = np.array([(point.x, point.y, point.z) for point in marker.points])
    assert marker.type == Marker.TRIANGLE_LIST and len(marker.colors) == len(corners_m) > 3000
    assert (marker.header.frame_id, marker.colors[-1].r > marker.colors[-1].b) == ("sim_phantom", True)
    wall = TrueWall(clip.capsule.stomach)
    assert np.median(np.abs(wall.distances_m(corners_m[::100]))) < 0.001
    true_m = wall.distances_m(clip.truth.positions_m)
    known_m = lab.wait(lambda: [each.data for each in clearances[-5:] if each.data > 0])
    assert true_m.min() - 0.001 < np.median(known_m) < true_m.max() + 0.001
    assert 0.005 < lab.wait(lambda: shares)[-1].data < 0.5
    camera.change = lambda message, image: image_message(message.header, image // 50)
    lab.wait(lambda: np.isnan(clearances[-1].data))


def test_a_covered_lens_is_reported_at_once_and_poses_return_within_five_frames(lab, make_camera):
    poses, statuses = lab.listen(PoseStamped, "capsule/pose"), lab.listen(DiagnosticStatus, "capsule/status")
    lab.start("pose_node", max_age_s=0, deadline_s=0)
    camera = make_camera().connect(1 / 44)
    lab.wait(lambda: statuses and lab.node.count_publishers(f"{lab.namespace}/capsule/pose"))
    before = [camera.step() for _ in range(10)]
    lab.wait(lambda: before[-1] in lab.by_stamp(poses) and "dark" not in statuses[-1].message)
    seen, covered = len(statuses), camera.step(camera.black)
    lab.wait(lambda: any(status.message == "lost: the image is too dark" for status in statuses[seen:]))
    good = [camera.step() for _ in range(5)]
    lab.wait(lambda: set(good) & set(lab.by_stamp(poses)))
    assert covered not in lab.by_stamp(poses)


def test_a_stopped_camera_is_reported_within_three_frame_periods(lab, make_camera):
    """The node's heartbeats count the time, since a busy machine can only make them fewer."""
    period_s, statuses = MAX_FRAME_PERIOD_S, lab.listen(DiagnosticStatus, "capsule/status")
    lab.start("pose_node", max_age_s=0)
    assert lab.wait(lambda: statuses)[0].message.startswith("no_frames")
    camera = make_camera().connect(period_s)
    for _ in range(WINDOW_STEPS):
        camera.step(camera.black)
    sent_s = time.monotonic()
    camera.step(camera.black + 255)
    lab.wait(lambda: any("saturated" in status.message for status in statuses) and STOPPED in statuses[-1].message)
    assert time.monotonic() - sent_s > 2 * period_s
    assert sum("saturated" in status.message for status in statuses) < 3 * period_s / HEARTBEAT_PERIOD_S
    assert statuses[-1].level == DiagnosticStatus.ERROR


def test_bad_input_yields_a_reason_and_no_pose_and_the_node_lives_on(lab, make_camera, clip):
    poses, statuses = lab.listen(PoseStamped, "capsule/pose"), lab.listen(DiagnosticStatus, "capsule/status")
    node = lab.start("pose_node")
    camera = make_camera().stream()
    spoiled = []

    def restamped(seconds):
        def change(message, _):
            message.header.stamp.sec += seconds
            return message

        return change

    faults = [
        ("needs 250 rows", edited(data=array.array("B", bytes(1000)))),
        ("needs 250 rows", edited(step=10)),
        ("not supported", edited(encoding="32FC1")),
        ("a side must be", edited(width=0, height=0, data=array.array("B"))),
        ("a side must be", edited(width=2**32 - 1, height=2**32 - 1)),
        ("the calibration is for", lambda message, image: image_message(message.header, image[:100])),
        ("max_age_s", restamped(-100)),
        ("max_age_s", restamped(100)),
        ("stamped earlier", restamped(-20)),
    ]
    for text, fault in faults:
        lab.wait(lambda: statuses and statuses[-1].message.startswith("tracking"))

        def change(message, image_bgr, fault=fault):
            message = fault(message, image_bgr)
            spoiled.append(stamp_ns(message.header.stamp))
            return message

        camera.change = change
        assert wait_for_status(lab, statuses, text).level == DiagnosticStatus.ERROR
        camera.change = None

    for model, text in (
        (None, "not calibrated"),
        (replace(camera.model, fx=float("nan")), "finite values"),
        (replace(camera.model, fx=1e-300), "focal lengths"),
        (replace(camera.model, cx=1e300), "centre"),
        (replace(camera.model, distortion=(1e300,) * 5), "distortion"),
    ):
        camera.model = model
        assert wait_for_status(lab, statuses, text).message.startswith("uncalibrated")
    camera.model = clip.capsule.camera
    lab.wait_for_more(poses, 3)
    assert not set(spoiled) & set(lab.by_stamp(poses))
    assert node.stop(signal.SIGTERM) == 0


def test_other_encodings_and_another_size_localize_from_a_best_effort_camera(lab, make_camera):
    poses = lab.listen(PoseStamped, "capsule/pose")
    lab.start("pose_node")
    camera = make_camera(qos=best_effort(1)).stream()

    def encoded(encoding, convert):
        def change(message, image_bgr):
            pixels = convert(image_bgr)
            return edited(encoding=encoding, step=pixels[0].nbytes, data=byte_array(pixels.tobytes()))(message, None)

        return change

    def bayer_rggb16(image_bgr):
        channels = np.tile([[2, 1], [1, 0]], (125, 125))[..., None]
        return np.take_along_axis(image_bgr, channels, axis=2).astype("<u2") * 257

    def check(change):
        camera.change = change
        # The first may have been on its way.
        _, pose = lab.wait_for_later(poses, time.time_ns(), 2)
        assert_near(pose.pose, camera.truth[stamp_ns(pose.header.stamp)])

    check(encoded("rgb8", lambda image: image[..., ::-1]))
    check(encoded("mono8", lambda image: cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)))
    check(encoded("bayer_rggb16", bayer_rggb16))
    camera.model = camera.model.resized(320, 300)
    check(lambda message, image: image_message(message.header, cv2.resize(image, (320, 300))))
    camera.model = replace(camera.model, fx=1.06 * camera.model.fx, fy=1.06 * camera.model.fy)
    assert wait_for_status(lab, lab.listen(DiagnosticStatus, "capsule/status"), "being corrected").level == b"\0"


def test_compressed_images_localize_with_a_calibration_that_was_published_once(lab, make_camera):
    poses = lab.listen(PoseStamped, "capsule/pose")
    camera = make_camera(compressed=True)
    camera.infos = lab.node.create_publisher(CameraInfo, "unheard", 1)
    info = info_message(header(0, ""), camera.model, 250, 250)
    lab.node.create_publisher(CameraInfo, "camera/camera_info", LATCHED).publish(info)
    lab.start("pose_node")
    camera.change = lambda message, image: CompressedImage(
        header=message.header, format="jpeg", data=byte_array(cv2.imencode(".jpg", image)[1])
    )
    camera.stream()
    for stamp, pose in lab.by_stamp(lab.wait_for_more(poses, 3)).items():
        assert_near(pose.pose, camera.truth[stamp])


def test_a_missing_model_gets_one_message(lab):
    node = lab.start("pose_node", model="nowhere")
    assert node.wait() == 1
    (line,) = node.output.splitlines()
    assert "nowhere has no model.json" in line


def test_rectified_images_are_localized_with_the_projection_matrix(lab, make_camera):
    poses, camera = lab.listen(PoseStamped, "capsule/pose"), make_camera()
    camera.images = lab.node.create_publisher(Image, "camera/image_rect_color", 5)
    lens, camera.model = camera.model, replace(camera.model, distortion=(0.3, 0.0, 0.0, 0.0, 0.0))
    camera.change = lambda message, image: image_message(
        message.header, cv2.undistort(image, lens.matrix, np.array(lens.distortion))
    )
    lab.run(*lab.node_command("pose_node"), "-r", "camera/image_raw:=camera/image_rect_color")
    camera.stream()
    for stamp, pose in lab.by_stamp(lab.wait_for_more(poses, 5)).items():
        assert np.linalg.norm(pose_from_message(pose.pose).position_m - camera.truth[stamp].position_m) < 0.001


def test_another_drivers_poses_are_widened_by_the_motion_in_its_latency_or_withheld(lab, make_camera, rig_model):
    odometry, statuses = lab.listen(Odometry, "capsule/odometry"), lab.listen(DiagnosticStatus, "capsule/status")
    node = lab.start("pose_node", model=rig_model, max_age_s=0, deadline_s=0)
    camera = make_camera().connect(0.1)
    lab.wait(lambda: lab.node.count_publishers(f"{lab.namespace}/capsule/odometry"))
    stamps = [camera.step() for _ in range(20)]
    lab.wait(lambda: len(odometry) >= 10)
    bounds_rad = [error_bounds(each.pose.covariance.reshape(6, 6))[1] for each in odometry]
    turns_rad = [np.linalg.norm((camera.truth[a].inverse() @ camera.truth[b]).rotvec_rad) for a, b in pairwise(stamps)]
    # The assumed latency is two of these periods.
    assert np.median(bounds_rad) == pytest.approx(2 * np.median(turns_rad), rel=0.4)
    assert odometry[0].header.frame_id == "phantom"
    assert odometry[0].twist.covariance[0] < 1, "a pose went out before the speed was known"
    assert node.stop() == 0

    rig = lab.folder / "rig.yaml"
    rig.write_text(format_rig(Rig(camera_latency_ns=2 * 10**9)))
    lab.start("pose_node", model=rig_model, rig=rig)
    camera.stream()
    wait_for_status(lab, statuses, "the motion within it exceeds the tolerances")
