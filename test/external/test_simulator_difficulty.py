"""Our stomach must look no easier than the independent one."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from capsule_pose_ros.formats.image import JPEG_QUALITY
from capsule_pose_ros.formats.run import read_run
from capsule_pose_ros.simulation.capsule import SimulatedCapsule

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


def test_it_has_more_glare_and_noise_and_less_texture():
    run, capsule = read_run(REFERENCE), SimulatedCapsule(motion="tumbling")
    theirs = np.median([looks(run.frame(index).image_bgr) for index in range(0, len(run), 40)], axis=0)
    jpegs = (
        cv2.imencode(".jpg", capsule.image(2.7 * n), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1] for n in range(150)
    )
    glints, noise, contrast, corners = np.median([looks(cv2.imdecode(jpeg, 1)) for jpeg in jpegs], axis=0) / theirs
    assert glints >= 1 and noise >= 1 and contrast <= 1 and corners <= 1
