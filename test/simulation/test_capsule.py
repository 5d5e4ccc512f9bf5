import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.metrics import pose_errors
from capsule_pose_ros.core.pose import LINK_T_OPTICAL, Pose
from capsule_pose_ros.simulation.cameras import CAMERAS
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.motion import CapsulePath
from capsule_pose_ros.simulation.renderer import Renderer
from capsule_pose_ros.simulation.stomach import Anatomy, Stomach


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule()


@pytest.mark.parametrize("name", CAMERAS)
def test_a_spot_on_the_wall_appears_where_the_calibration_and_pose_say(name):
    stomach, camera = Stomach(), CAMERAS[name].model
    ring, spoke = 85, 102
    grid = np.linspace(0, 1, 1024)
    distance2 = (grid[:, None] - ring / 255) ** 2 + (grid - spoke / 256) ** 2
    stomach.texture = np.zeros((1024, 1024, 5), np.int8)
    spot_m, normal = stomach.wall_m[ring, spoke], stomach.normals[ring, spoke]
    plain = Renderer(stomach, camera)
    # Seen well off the axis, where the lens distorts, and at a slant, where the wall does not glint.
    sight = -normal + 0.6 * np.cross(normal, [0, 0, 1.0])
    sight /= np.linalg.norm(sight)
    right = np.cross(sight, [0, 0, 1.0]) / np.hypot(*sight[:2])
    pose = Pose(np.column_stack([right, np.cross(sight, right), sight]), spot_m - 0.025 * sight)
    pose = pose @ Pose.from_rotvec([0, 0, 0], [0.3, 0.5, 0.2])
    before = plain.render(pose).astype(float)
    stomach.texture[..., 0] = 127 * np.exp(-distance2 / 0.002**2)
    darkening = np.maximum(before - Renderer(stomach, camera).render(pose) - 3, 0)[..., 1]

    moments = cv2.moments(darkening)
    found_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert before.shape == (camera.height, camera.width, 3)
    assert np.linalg.norm(found_px - camera.project(pose.inverse().apply(spot_m))) < 0.002 * camera.fx


@pytest.mark.parametrize("motion", ["steered", "tumbling"])
@pytest.mark.parametrize("anatomy", [Anatomy(), Anatomy(3, 0.7), Anatomy(8, 1.5)])
def test_paths_cover_the_stomach_smoothly_and_keep_off_the_wall(motion, anatomy):
    stomach = Stomach(anatomy)
    path = CapsulePath(stomach, 5, motion).trajectory(np.arange(0, 120e9, 1e9 / 44).astype(np.int64))
    steps_m, turns_rad = pose_errors(path.select(slice(1, None)), path.select(slice(-1)))
    assert steps_m.max() < 0.001 * anatomy.size and np.degrees(turns_rad.max()) < 8
    assert min(map(stomach.clearance_m, path.positions_m[::50])) > 0.004 * anatomy.size
    for station in np.linspace(0.12, 0.87, 8):
        centre_m = stomach.point_m(np.array(station), np.array(0), np.array(0))
        assert np.linalg.norm(path.positions_m - centre_m, axis=1).min() < 0.015 * anatomy.size
    sights = path.rotations.apply([0, 0, 1])
    assert (sights.max(axis=0) > 0.8).all() and (sights.min(axis=0) < -0.8).all()
    left_height = np.abs(path.rotations.apply(LINK_T_OPTICAL.rotation[1])[:, 2]).max()
    assert left_height < 0.45 if motion == "steered" else left_height > 0.9


def test_outside_the_stomach_the_clearance_is_negative(capsule):
    assert capsule.stomach.clearance_m(np.array([0.0, 0.0, 0.2])) < -0.1


def test_the_seed_picks_the_path_and_not_the_stomach(capsule):
    other = SimulatedCapsule(seed=1)
    pose = capsule.path.pose(2.0)
    assert np.linalg.norm(other.path.pose(2.0).position_m - pose.position_m) > 0.001
    assert np.array_equal(other.renderer.render(pose), capsule.renderer.render(pose))
    assert np.array_equal(capsule.image(2.0), capsule.image(2.0))


def test_the_wall_sways_by_the_given_amount():
    stomach = Stomach(Anatomy(deformation_m=0.001))
    sway_m = stomach.wall_at_m(1.0) - stomach.wall_m
    assert np.abs(sway_m).max(axis=(0, 1)) == pytest.approx(0.001, rel=0.01)
    assert np.abs(stomach.wall_at_m(2.0) - stomach.wall_at_m(1.0)).max() > 0.001


def test_contrast_scales_the_texture(capsule):
    pose = capsule.path.pose(9.0)
    bare, quarter = (
        Renderer(Stomach(Anatomy(contrast=c)), capsule.camera).render(pose).astype(float) for c in (0, 0.25)
    )
    assert (quarter - bare).std() / (capsule.renderer.render(pose) - bare).std() == pytest.approx(0.27, abs=0.06)


def test_the_round_border_is_black(capsule):
    image = Renderer(capsule.stomach, capsule.camera, round_border=True).render(capsule.path.pose(0.0))
    assert image[:20, :20].mean() < 3 and image[100:150, 100:150].mean() > 30


def test_motion_blurs_along_its_direction(capsule):
    pose = capsule.path.pose(9.0)
    panned, tilted = (
        cv2.blur(capsule.renderer.render(pose, sweep=Pose.from_rotvec([0, 0, 0], turn)).astype(float), (3, 3))
        for turn in ([0, 0.1, 0], [0.1, 0, 0])
    )
    assert np.diff(panned, axis=1).std() < np.diff(tilted, axis=1).std()
    assert np.diff(tilted, axis=0).std() < np.diff(panned, axis=0).std()
