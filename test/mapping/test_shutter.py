"""A growing map's estimate of the readout time."""

from dataclasses import replace

import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.mapping.shutter import Shutter

CAMERA = CameraModel(128, 128, 64.0, 64.0, 64.0, 64.0)


def shown(shutter, readout_s, sigma_s, windows):
    for _ in range(windows):
        shutter.learn(readout_s - shutter.readout_s, sigma_s**-2)
    return shutter.readout_s


def test_clear_evidence_gives_the_readout_and_a_vague_stretch_does_not_undo_it():
    shutter = Shutter(CAMERA, CAMERA)
    assert shown(shutter, 0.022, 0.001, 5) == pytest.approx(0.022, abs=0.002)
    assert shown(shutter, -0.01, 0.005, 30) == pytest.approx(0.022, abs=0.003)


def test_a_clear_readout_is_not_forgotten():
    shutter = Shutter(CAMERA, CAMERA)
    shown(shutter, 0.022, 0.001, 5)
    assert shown(shutter, -0.01, 0.01, 1000) == pytest.approx(0.022, abs=0.003)


@pytest.mark.parametrize("given_s", [0.0, 0.02])
def test_vague_evidence_leaves_the_calibration_however_often_it_comes(given_s):
    shutter = Shutter(replace(CAMERA, readout_s=given_s), CAMERA)
    assert shown(shutter, given_s + 0.045, 0.04, 100) == given_s
