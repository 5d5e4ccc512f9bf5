"""Our stomach must look no easier than the independent one."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from capsule_pose_ros.formats.image import decode_compressed, encoded
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import DIRTY, SENSOR

REFERENCE = Path(__file__).parents[3] / "shared" / "data" / "stomach" / "train"
pytestmark = pytest.mark.skipif(not REFERENCE.exists(), reason="the reference stomach is absent")


def looks(image_bgr):
    """Share of glints and, away from them, noise, texture contrast and corner strength."""
    green = image_bgr[..., 1].astype(np.float32)
    glints = (green > 0.8 * image_bgr[..., 2]) & (green > 110)
    wall = cv2.dilate(glints.astype(np.uint8), np.ones((13, 13))) == 0
    fine, medium, broad = (cv2.GaussianBlur(np.log(green + 8), (0, 0), sigma) for sigma in (1.2, 3, 6))
    noise = green - cv2.GaussianBlur(green, (0, 0), 1)
    corners = cv2.cornerMinEigenVal(fine - broad, 9)
    return glints.mean(), noise[wall].std(), (fine - medium)[wall].std(), np.percentile(corners[wall], 90) ** 0.5


def stored(capsule, time_s):
    return decode_compressed(encoded(capsule.frame(round(time_s * 1e9)), ".jpg").data)


def faults(images_bgr):
    """Share of glints, noise, the pattern that stays in all frames, and share of dark pixels."""
    greens = [image[..., 1].astype(np.float32) for image in images_bgr]
    pattern = np.median([green - cv2.GaussianBlur(green, (0, 0), 2) for green in greens], axis=0)
    dark = np.median([np.mean(image.max(axis=2) < 50) for image in images_bgr])
    return np.array([*np.median([looks(image) for image in images_bgr], axis=0)[:2], pattern.std(), dark])


def test_on_the_floor_it_has_more_glare_noise_fixed_pattern_and_darkness():
    run, capsule = (
        read_run(REFERENCE.parents[1] / "floor/train"),
        SimulatedCapsule(motion="lying", conditions=SENSOR | DIRTY),
    )
    theirs = faults([run.frame(index).image_bgr for index in range(0, len(run), 40)])
    assert (faults([stored(capsule, 2.7 * n) for n in range(60)]) >= theirs).all()


def test_it_has_more_glare_and_noise_and_less_texture():
    run, capsule = read_run(REFERENCE), SimulatedCapsule(motion="tumbling")
    theirs = np.median([looks(run.frame(index).image_bgr) for index in range(0, len(run), 40)], axis=0)
    glints, noise, contrast, corners = np.median([looks(stored(capsule, 2.7 * n)) for n in range(150)], axis=0) / theirs
    assert glints >= 1 and noise >= 1 and contrast <= 1 and corners <= 1
