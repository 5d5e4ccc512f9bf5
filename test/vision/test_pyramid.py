import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.vision.filters import blurred, doubled, halved, sampled_grey
from capsule_pose_ros.vision.picture import BLOCKS, Picture
from capsule_pose_ros.vision.pyramid import LEVELS, MASKED, build_pyramid, pyramid_level
from capsule_pose_ros.vision.view import Rectifier, working_view


def wall(width, height, grain_px):
    grain = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((height, width), np.float32), (0, 0), grain_px)
    return ((100, 105, 170) * (1 + 0.1 * grain / grain.std())[..., None]).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("shape", [(240, 240), (45, 31), (4, 5)])
def test_the_filters_agree_with_opencv(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_allclose(blurred(image, 0.25), cv2.GaussianBlur(image, (3, 3), 0), atol=1e-6)
    np.testing.assert_allclose(halved(image), cv2.pyrDown(image), atol=1e-6)
    np.testing.assert_allclose(doubled(image), cv2.pyrUp(image), atol=1e-6)


@pytest.mark.parametrize("size", [(256, 240), (64, 64), (1280, 720)])
def test_sampling_agrees_with_opencv(size):
    image = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)[:, ::-1]
    expected = cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_NEAREST), cv2.COLOR_BGR2GRAY)
    assert np.abs(sampled_grey(image, *size).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("width", "height", "halvings"), [(250, 250, 0), (641, 479, 1), (1383, 722, 2), (2700, 1500, 3)]
)
def test_a_pyramid_is_that_of_the_rectified_image(width, height, halvings):
    focal_px = 0.8 * width
    camera = CameraModel(width, height, focal_px, focal_px, 0.49 * width, 0.51 * height, "plumb_bob", (0.1, 0, 0, 0, 0))
    rectify, image = Rectifier(camera, working_view(camera)), wall(width, height, width / 150)
    assert rectify.halvings == halvings
    pyramid, expected = build_pyramid(image, rectify), build_pyramid(rectify(image))
    for level in range(LEVELS):
        own, other = (pyramid_level(each, level).astype(int) for each in (pyramid, expected))
        shown = (own != MASKED) & (other != MASKED)
        assert shown.mean() > 0.8
        assert np.median(np.abs(own - other)[shown]) <= 2
    assert not rectify.valid.all()
    assert (pyramid_level(pyramid, 0)[~rectify.valid] == MASKED).all()


@pytest.mark.parametrize("width", [250, 383, 640])
def test_a_picture_shows_which_blocks_have_shifted(width):
    image = wall(width, 250, 3.0 * round(width / 256))
    moved = np.vstack([np.roll(image[:125], round(width / 256), axis=1), image[125:]])
    change = Picture.from_bgr(image).change_to(Picture.from_bgr(moved))
    shifts_px, touched = change.shift_px.reshape(BLOCKS, BLOCKS), change.touched.reshape(BLOCKS, BLOCKS)
    # One step on so fine a band overshoots.
    assert 1.0 < np.median(shifts_px[:4]) < 1.6
    assert touched[:4].all()
    assert not (shifts_px[5:].any() or touched[5:].any())
