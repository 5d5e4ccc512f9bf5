"""What is fixed in the image is found from the frames alone, and nothing else is."""

import cv2
import numpy as np
import pytest

from capsule_pose_ros.vision.fixed_pattern import FixedPattern


def views(count, height=200, width=240):
    rng = np.random.default_rng(0)
    for _ in range(count):
        texture = cv2.GaussianBlur(rng.standard_normal((height, width)), (0, 0), 5)
        grey = 90 + 12 * texture / texture.std() + rng.normal(0, 1.5, (height, width))
        yield grey[..., None] * (0.8, 0.9, 1.3)


def bytes_of(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def test_a_clean_camera_is_left_alone():
    images = [bytes_of(view) for view in views(40)]
    assert np.array_equal(FixedPattern.of(images).removed(images[0]), images[0])


def test_a_view_that_rests_is_no_overlay_while_the_light_changes():
    view, rng = next(views(1)), np.random.default_rng(1)
    images = [bytes_of(view * gain + rng.normal(0, 2, view.shape)) for gain in np.linspace(0.5, 1.5, 60)]
    assert np.array_equal(FixedPattern.of(images).removed(images[0]), images[0])


def test_column_stripes_are_subtracted():
    stripes = np.random.default_rng(2).normal(0, 2, (240, 1))
    *taught, new = views(17)
    removed = FixedPattern.of(bytes_of(view + stripes) for view in taught).removed(bytes_of(new + stripes))
    assert (removed - new).mean(axis=(0, 2)).std() < 0.4 * stripes.std()


@pytest.mark.parametrize(("opacity", "size"), [(1.0, (200, 240)), (0.35, (200, 240)), (1.0, (540, 720))])
def test_an_overlay_is_blacked_out(opacity, size):
    text = np.zeros(size, np.uint8)
    cv2.putText(text, "CAM 1", (10, size[0] // 4), cv2.FONT_HERSHEY_SIMPLEX, size[0] / 200, 1, size[0] // 50)
    alpha = opacity * text[..., None]
    images = [bytes_of((1 - alpha) * view + alpha * (60, 230, 230)) for view in views(28, *size)]
    black = ~FixedPattern.of(images).removed(images[0]).any(axis=2)
    assert black[text > 0].mean() > 0.9
    assert not black[size[0] // 3 :].any()
