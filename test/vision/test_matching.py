import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.vision.matching import match_all, matches_at, pixels_of
from capsule_pose_ros.vision.patches import PATCH_TEXELS, Patches, PatchIndex
from capsule_pose_ros.vision.pyramid import MASKED, build_pyramid, pyramid_level
from capsule_pose_ros.vision.resection import resect
from capsule_pose_ros.vision.view import Rectifier, pixel_rays, working_view

VIEW = CameraModel(240, 240, 120.0, 120.0, 119.5, 119.5)
TISSUE_BGR = np.array([100.0, 105.0, 170.0])


def wall(seed, blur_px=(2, 2)):
    grain = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(240, 240)), (0, 0), blur_px[0], sigmaY=blur_px[1])
    return (TISSUE_BGR * (1 + 0.05 * grain / grain.std())[..., None]).astype(np.uint8)


def centre_match(image, other):
    """Cuts a patch from the middle of `image`, and looks for it in `other`."""
    patch, window = Patches.blank(1), slice(120 - PATCH_TEXELS // 2, 120 + PATCH_TEXELS // 2)
    patch.points_m[:], patch.axes_m[:] = (0, 0, 1), np.eye(2, 3) / VIEW.fx
    patch.templates[:] = build_pyramid(image)[window, window]
    return match_all(build_pyramid(other), patch, np.arange(1), VIEW.matrix, Pose.identity(), 4)[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_shift_is_found_under_other_light(seed):
    shift_px, image = np.random.default_rng(seed).uniform(-3.5, 3.5, 2), wall(seed)
    moved = cv2.warpAffine(image, np.column_stack([np.eye(2), shift_px]), (240, 240))
    match = centre_match(image, (moved * np.linspace(0.5, 1.2, 240)[:, None]).astype(np.uint8))
    assert np.abs(pixels_of(match) - 119.5 - shift_px).max() < 0.2


def test_an_edge_is_sure_only_across_itself():
    image = wall(0, (1.5, 60))
    match = centre_match(image, image + np.random.default_rng(0).integers(0, 8, (240, 240, 1), np.uint8))
    assert match["xx"] > 5 * match["yy"]


def test_a_glint_is_masked_tightly_and_hides_a_patch():
    glinting = cv2.circle(wall(0), (120, 120), 10, (215, 215, 235), -1)
    masked = pyramid_level(build_pyramid(glinting), 0)[5:-5, 5:-5] == MASKED
    assert masked[115, 115]
    assert np.pi * 10**2 < masked.sum() < np.pi * 13**2
    assert not centre_match(wall(0), glinting)["visible"]


def test_only_patches_that_face_the_camera_inside_the_view_and_are_large_enough_are_nearby():
    patches = Patches.blank(13)
    patches.points_m[:], patches.axes_m[:], patches.sights[:] = (0, 0, 1), np.eye(2, 3) / VIEW.fx, (0, 0, 1)
    patches.points_m[1], patches.points_m[2] = (0, 0, -1), (1.1, 0, 1)
    patches.sights[8], patches.axes_m[9] = (1, 0, 0), patches.axes_m[9] / 3
    rows = PatchIndex(patches, VIEW).nearby(Pose.identity())
    assert rows.tolist() == [0, 3, 4, 5, 6, 7, 10, 11, 12]
    for chosen in rows, np.isin(np.arange(13), rows):
        assert np.array_equal(patches.select(chosen).points_m, np.tile([0, 0, 1], (9, 1)))


@pytest.mark.parametrize("seed", range(10))
def test_resection_shrugs_off_a_third_of_outliers(seed):
    random = np.random.default_rng(seed)
    pixels = random.uniform(0, 240, (90, 2))
    world_T_camera = Pose.from_quat(random.normal(size=3), random.normal(size=4))
    points_m = world_T_camera.apply(pixel_rays(VIEW, pixels) * random.uniform(0.02, 0.05, (90, 1)))
    pixels[:30] += random.uniform(-15, 15, (30, 2))
    start = Pose.from_rotvec(random.normal(0, 0.001, 3), random.normal(0, 0.03, 3)) @ world_T_camera.inverse()
    found = resect(
        VIEW.matrix, start, points_m, matches_at(pixels, 0.2), np.array([8.0, 4.0, 2.0, 1.0, 0.0, 0.0]), np.ones(6)
    )
    miss = found.camera_T_world @ world_T_camera
    assert np.linalg.norm(miss.position_m) < 3e-5
    assert np.linalg.norm(miss.rotvec_rad) < 1e-3


@pytest.mark.parametrize(
    "camera",
    [
        CameraModel(1280, 720, 700.0, 690.0, 650.0, 350.0, "plumb_bob", (-0.2, 0.03, 0.001, 0.0, 0.0)),
        CameraModel(640, 480, 200.0, 200.0, 320.0, 240.0, "equidistant", (0.02, -0.01, 0.0, 0.0)),
    ],
)
def test_a_ray_lands_on_its_pixel_of_the_working_view(camera):
    view, ray = working_view(camera), np.array([0.6, -0.35, 1.0])
    x, y = np.meshgrid(
        *(np.arange(side) - at for side, at in zip((camera.width, camera.height), camera.project(ray), strict=True))
    )
    spot = cv2.moments(Rectifier(camera, view)(np.exp(-(x**2 + y**2) / 16).astype(np.float32)))
    assert np.allclose([spot["m10"] / spot["m00"], spot["m01"] / spot["m00"]], view.project(ray), atol=0.15)
