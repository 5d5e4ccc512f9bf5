"""Each condition is planted, and measured in the pictures."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.cameras import USUAL_RADIANCE, Sensor
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import Conditions
from capsule_pose_ros.simulation.motion import CapsulePath
from capsule_pose_ros.simulation.renderer import Eye, Renderer
from capsule_pose_ros.simulation.stomach import Stomach
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.vision.view import pixel_grid, unproject

PINHOLE = CameraModel(250, 250, 140.0, 140.0, 124.5, 124.5)
DOWN_THE_BODY = Pose.from_rotvec([-0.042, 0.04, -0.004], [np.pi / 2, 0, 0])
GREY = np.full((250, 250, 3), USUAL_RADIANCE, np.float32)


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule(seed=5, baseline_m=0.004)


@pytest.fixture(scope="module")
def wall(capsule):
    return TrueWall(capsule.stomach)


@pytest.fixture
def render(capsule):
    def render(time_s=0.0, sweep=None, pose=None, **conditions):
        renderer = Renderer(capsule.stomach, PINHOLE, eye=Eye(Conditions(**conditions)))
        return renderer.render(pose or capsule.path.pose(9.0), time_s, sweep).astype(np.float32)

    return render


def texture(image):
    green = np.log(image[..., 1] + np.float32(16))
    return cv2.GaussianBlur(green, (0, 0), 1.5) - cv2.GaussianBlur(green, (0, 0), 5)


def test_under_a_rolling_shutter_each_row_shows_the_pose_of_its_time(capsule, render):
    # 0.02 rad in an exposure of 20 ms, so row 25 is read 0.4 * 40 ms early.
    sweep, middle = Pose.from_rotvec([0, 0, 0], [0, 0.02, 0]), capsule.path.pose(9.0)
    rolling = texture(render(sweep=sweep, readout_s=0.04))
    turns_rad = np.linspace(-0.024, 0.024, 7)
    stills = np.array(
        [texture(render(1.0, sweep, middle @ Pose.from_rotvec([0, 0, 0], [0, at, 0]))) for at in turns_rad]
    )
    for row, turn_rad in (25, -0.016), (125, 0.0), (225, 0.016):
        misfits = np.square(stills - rolling)[:, row - 12 : row + 12, 20:-20].sum(axis=(1, 2))
        assert turns_rad[misfits.argmin()] == pytest.approx(turn_rad)


def test_the_sensors_faults_have_their_sizes():
    def develop(times_s, **conditions):
        sensor = Sensor(replace(PINHOLE, fx=199.0, fy=199.0), conditions=Conditions(**conditions))
        return np.array([sensor.develop(GREY, at) for at in times_s], np.float32)

    columns = np.diff(develop([0.0], fixed_pattern=3.0)[0].mean(axis=(0, 2)))
    assert columns.std() / np.sqrt(2) == pytest.approx(3.0, rel=0.15)
    colours = develop(np.arange(40) * 3.7, white_drift=0.1).mean(axis=(1, 2))
    assert (2 * np.log(colours[:, 0] / colours[:, 1])).std() == pytest.approx(0.1, rel=0.25)
    red = develop([0.0], bayer=True)[0, 2:-2:2, 2:-3, 2]
    assert np.abs(red[:, 1::2] - (red[:, :-1:2] + red[:, 2::2]) / 2).max() <= 0.5


def test_two_lamps_give_two_glints_half_as_far_apart():
    stomach = Stomach(Anatomy(fold_height_m=0.0))
    stomach.texture = np.zeros((64, 64, 5), np.int8)
    spot_m, normal = stomach.wall_m[85, 102], stomach.normals[85, 102]
    right = np.cross(-normal, [0, 0, 1.0]) / np.hypot(*normal[:2])
    pose = Pose(np.column_stack([right, np.cross(-normal, right), -normal]), spot_m + 0.006 * normal)
    image = Renderer(stomach, PINHOLE, eye=Eye(Conditions(lamp_offset_m=0.004))).render(pose).astype(float)
    whiteness = cv2.blur(image[..., 0] / image[..., 2], (9, 9)).max(axis=0)
    assert whiteness[125:].argmax() + 125 - whiteness[:125].argmax() == pytest.approx(140 * 4 / 6, rel=0.3)


def test_fluid_veils_the_far_wall_more_than_the_near_one(wall, render):
    pose = DOWN_THE_BODY
    depth_m, clear, turbid = wall.depth_m(PINHOLE, pose), render(pose=pose), render(pose=pose, turbidity_per_m=20.0)
    near, far = depth_m < np.percentile(depth_m, 10), depth_m > np.percentile(depth_m, 90)
    redness = [(image[..., 2] / image[..., 1])[part].mean() for image in (clear, turbid) for part in (near, far)]
    assert redness[3] / redness[1] < 0.9 * redness[2] / redness[0]


def test_specks_and_bubbles_move_and_smears_stay_in_the_picture(capsule, render):
    def marks(time_s, pose, **dirt):
        clean, dirty = render(time_s, pose=pose), render(time_s, pose=pose, **dirt)
        change = np.log((dirty[..., 1] + 1) / (dirty[..., 2] + 1) * (clean[..., 2] + 1) / (clean[..., 1] + 1))
        return change > 0.1

    here, there = capsule.path.pose(9.0), capsule.path.pose(20.0)
    for dirt, pose, stays in (
        ({"specks": 3000}, here, False),
        ({"bubbles": 100}, here, False),
        ({"smears": 4}, there, True),
    ):
        first, second = marks(0.0, here, **dirt), marks(8.0, pose, **dirt)
        assert first.mean() > 0.003 and ((first & second).sum() / first.sum() > 0.5) == stays


def test_the_true_depth_takes_the_left_picture_to_the_right_one(capsule, wall):
    frame, camera = capsule.frame(9 * 10**9), capsule.camera
    rays = np.insert(unproject(camera, pixel_grid(250, 250)), 2, 1.0, axis=-1)
    points_m = rays * wall.depth_m(camera, capsule.path.pose(9.0))[..., None]
    pixels = capsule.right.camera.project(capsule.right.left_T_right.inverse().apply(points_m)).astype(np.float32)
    left, right = texture(frame.image_bgr), texture(frame.right_bgr)
    misfits = [
        np.median(np.abs(cv2.remap(right, pixels + np.float32(shift), None, cv2.INTER_LINEAR) - left)[40:-40, 60:-40])
        for shift in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))
    ]
    assert np.argmin(misfits) == 0
    on_wall_m = capsule.path.pose(9.0).apply(points_m[::9, ::9].reshape(-1, 3))
    assert np.median(np.abs(wall.distances_m(on_wall_m))) < 2e-6


def test_samples_lie_on_the_wall_and_only_unhidden_ones_are_seen(capsule, wall):
    points_m, normals = wall.samples(3000)
    for height_m in 0.0, 0.0003, -0.0003:
        assert np.median(wall.distances_m(points_m + height_m * normals)) == pytest.approx(height_m, abs=1e-6)
    assert wall.distances_m(capsule.stomach.centres_m[100])[0] > 0.02
    pose = DOWN_THE_BODY
    seen = wall.sees(PINHOLE, pose, points_m)
    local_m = pose.inverse().apply(points_m)
    in_field = (np.abs(local_m[:, :2]) < 124 / 140 * local_m[:, 2:]).all(axis=1)
    columns, rows = np.rint(PINHOLE.project(local_m[in_field])).astype(int).T
    in_front = local_m[in_field, 2] < 1.03 * wall.depth_m(PINHOLE, pose)[rows, columns]
    assert 0.2 < in_front.mean() < 0.9 and np.mean(seen[in_field] == in_front) > 0.95


def test_peristaltic_rings_have_their_depth_spacing_and_speed():
    stomach = Stomach(Anatomy(peristalsis=Peristalsis(0.3, 0.08, 0.005)))
    along_m = stomach.ring_stations[5:-5] * stomach.length_m
    rest_m, moved_m = (
        np.linalg.norm(each - stomach.centres_m, axis=2)[5:-5, 0] for each in (stomach.wall_m, stomach.wall_at_m(4.0))
    )
    lost = 1 - moved_m / rest_m
    assert np.interp([0.02, 0.06, 0.1, 0.18], along_m, lost) == pytest.approx([0.3, 0, 0.3, 0.3], abs=0.005)


def test_a_breath_pushes_the_top_and_not_the_bottom():
    stomach = Stomach(Anatomy(breathing_m=0.002))
    heights_m, pushed_m = stomach.wall_m[..., 1].ravel(), (stomach.wall_at_m(2.0) - stomach.wall_m)[..., 1].ravel()
    assert pushed_m[[heights_m.argmax(), heights_m.argmin()]] == pytest.approx([-0.002, 0])
    assert stomach.wall_at_m(4.0) == pytest.approx(stomach.wall_m)


@pytest.mark.parametrize(
    "anatomy", [Anatomy(size=1.5), Anatomy.varied(1), Anatomy(peristalsis=Peristalsis(0.35), breathing_m=0.003)]
)
def test_a_lying_capsule_stays_on_the_floor_and_rolls(anatomy):
    stomach = Stomach(anatomy)
    path = CapsulePath(stomach, 5, "lying").trajectory(np.arange(0, 60e9, 0.1e9).astype(np.int64))
    for row in range(0, len(path), 15):
        offsets_m = stomach.wall_at_m(row / 10).reshape(-1, 3)[::3] - path.positions_m[row]
        distances_m = np.linalg.norm(offsets_m, axis=1)
        assert 0.003 < distances_m.min() / min(anatomy.size, 1) < 0.007 and offsets_m[distances_m.argmin(), 2] < 0
    heights = path.rotations.apply([0, 1, 0])[:, 2]
    assert heights.min() < -0.9 and heights.max() > 0.9


def test_a_rod_keeps_farther_from_the_wall_than_a_floating_capsule(capsule, wall):
    paths = (
        CapsulePath(capsule.stomach, 5, motion).trajectory(np.arange(60) * 10**9) for motion in ("rod", "tumbling")
    )
    rod_m, floating_m = (np.median(wall.distances_m(path.positions_m)) for path in paths)
    assert rod_m > 1.25 * floating_m
