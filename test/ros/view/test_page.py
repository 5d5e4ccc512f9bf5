"""The parts of the view, on a real server and without ROS."""

import socket

import numpy as np
import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.ros.view.live_wall import LiveMap, LiveWall, Source
from capsule_pose_ros.ros.view.panel import Figures, Panel
from capsule_pose_ros.ros.view.scene import MAGNIFICATION, Scene
from capsule_pose_ros.ros.view.server import LocalServer
from capsule_pose_ros.ros.view.trails import DOT_STEPS, STEP_NS, Trail
from capsule_pose_ros.wall.surfels import Surfels

RADIUS_M = 0.02
# From the middle of a sphere, its square field of 90 degrees shows a sixth of the wall.
CAMERA = CameraModel(200, 200, 100.0, 100.0, 99.5, 99.5)
TURNED = Pose.from_rotvec([0, 0, 0], [0, np.pi, 0])


@pytest.fixture(scope="module")
def server():
    server = LocalServer(0, "Test")
    yield server
    server.stop()


def sphere(frame_id, lowest=-1.0):
    outward = unit(np.random.default_rng(0).normal(size=(3000, 3))).astype(np.float32)
    outward = outward[outward[:, 2] >= lowest]
    ones = np.ones(len(outward), np.float32)
    colours_rgb = np.full(outward.shape, 200, np.uint8)
    return LiveMap(frame_id, Surfels(RADIUS_M * outward, -outward, 3e-4 * ones, ones, colours_rgb), RADIUS_M)


def test_only_the_views_own_page_gets_its_stream(server):
    address, protocols = server.address.replace("http", "ws"), [f"viser-v{viser.__version__}"]
    assert server.get_host() == "127.0.0.1" and server.request_share_url() is None
    with connect(address, origin=server.address, subprotocols=protocols, proxy=None) as stream:
        assert stream.recv(120) and server.is_watched
    for origin in ("https://example.org", "http://localhost.example.org", "null"):
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin=origin, subprotocols=protocols, proxy=None)


def test_a_busy_port_gives_a_later_one():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        server = LocalServer(busy.getsockname()[1], "Test")
        assert server.get_port() > busy.getsockname()[1]
        server.stop()


def test_coverage_outlasts_a_new_piece_but_not_a_new_model(server):
    wall = LiveWall(Scene(server))

    def share(*poses):
        wall.poses.extend(poses)
        wall.update()
        return wall.seen_share

    # A pose that comes before the map counts too, and one in another frame does not.
    assert share(("phantom", Pose.identity()), ("elsewhere", TURNED)) is None
    wall.map, wall.source = sphere("phantom"), Source("mine", True, CAMERA, 0)
    assert share() == pytest.approx(1 / 6, abs=0.02)
    veil_m = server.scene.get_handle_by_name("/unseen").vertices
    assert veil_m[:, 2].min() < -0.95 * RADIUS_M < veil_m[:, 2].max() < 0.85 * RADIUS_M
    wall.map = sphere("unscaled_map_1", 0.5)
    assert share() is None
    assert len(server.scene.get_handle_by_name("/landmarks").points) == len(wall.map.surfels.points_m)
    wall.map = sphere("phantom")
    assert share(("phantom", TURNED)) == pytest.approx(2 / 6, abs=0.03)
    wall.source = Source("another", False, CAMERA, 0)
    assert share() == 0


@pytest.mark.parametrize("count", [0, 1, 20])
def test_a_map_too_small_for_a_wall_shows_its_landmarks(server, count):
    wall, whole = LiveWall(Scene(server)), sphere("unscaled_map")
    wall.map, wall.source = (
        whole._replace(surfels=whole.surfels.select(np.arange(count))),
        Source(None, True, CAMERA, 0),
    )
    wall.update()
    assert wall.seen_share is None and len(server.scene.get_handle_by_name("/landmarks").points) == count


def test_the_region_lies_along_the_covariance_and_goes_with_the_pose(server):
    scene, long_axis = Scene(server), unit(np.array([1.0, 2.0, -2.0]))
    scene.show_capsule(TURNED, 1e-8 * (np.eye(3) + 8 * np.outer(long_axis, long_axis)))
    region = server.scene.get_handle_by_name("/region")
    assert np.divide(region.scale, MAGNIFICATION * 2.796e-4) == pytest.approx([1, 1, 3], rel=1e-3)
    assert abs(Pose.from_quat([0, 0, 0], np.roll(region.wxyz, -1)).rotation[:, 2] @ long_axis) == pytest.approx(1)
    scene.show_capsule(TURNED, None)
    assert not region.visible


def test_trails_break_at_a_loss_and_meet_across_frames():
    estimate, truth, steps = Trail(), Trail(), np.arange(40)
    path_m = 0.01 * np.column_stack([np.cos(steps / 9), np.sin(steps / 9), steps / 40])
    for step, position_m in enumerate(path_m):
        truth.add(step * STEP_NS, "phantom", 7 * TURNED.apply(position_m) + 1)
        if not 10 <= step < 20:
            estimate.add(step * STEP_NS, "unscaled_map", position_m)
    assert len(estimate.segments_m()) == 9 + 19
    dots_m, errors = truth.beside(estimate)
    assert dots_m == pytest.approx(path_m[::DOT_STEPS])
    assert errors[[0, -1], 0] == pytest.approx([3.9, 0]) and errors[:, 1].max() < 1e-9
    truth.add(40 * STEP_NS, "phantom", 7 * TURNED.apply(path_m[0]) + [1, 1, 1.001])
    estimate.add(40 * STEP_NS, "unscaled_map", path_m[0])
    assert truth.beside(estimate)[1][-1, 1] == pytest.approx(0.001, rel=0.25)
    estimate.add(0, "unscaled_map", path_m[0])
    assert len(estimate.segments_m()) == len(truth.beside(estimate)[0]) == 0


def test_the_panel_keeps_text_as_text_and_claims_no_millimetres_without_scale(server):
    panel, rows = Panel(server), np.array([[30.0, 9.0, 9.0], [0.5, 0.00025, 0.0]])
    panel.show(Figures("bad_image", "<script>1</script>"))
    assert "<script>" not in panel.html and "&lt;script&gt;" in panel.html
    panel.show(Figures("tracking", "", "unscaled_map", is_unscaled=True, bounds=rows))
    assert "<b>0.25</b> units" in panel.html and " mm" not in panel.html
