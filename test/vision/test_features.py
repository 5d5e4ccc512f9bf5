"""A stretched look describes a wall that is seen at a grazing angle as a frontal view does."""

import cv2
import numpy as np
import pytest

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import DESCRIPTOR_LENGTH
from capsule_pose_ros.vision.features import Look, describe, find_blobs, shipped_network
from capsule_pose_ros.vision.pyramid import build_pyramid

VIEW = CameraModel(240, 240, 600.0, 600.0, 119.5, 119.5)


def features_of(view_A_wall, look):
    """Their places on the wall, and their descriptors."""
    wall = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((500, 500)), (0, 0), 4)
    offset_px = VIEW.cx - view_A_wall @ (250, 250)
    grey = cv2.warpAffine(100 + 10 * wall / wall.std(), np.c_[view_A_wall, offset_px], (240, 240))
    pyramid = build_pyramid((grey[..., None] * (0.7, 0.8, 1.3)).astype(np.uint8))
    features = describe(shipped_network(), find_blobs(VIEW, pyramid, [look]))
    return (VIEW.project(features.rays) - offset_px) @ np.linalg.inv(view_A_wall).T, features.descriptors.astype(float)


@pytest.mark.parametrize("angle_rad", [0.0, 0.7, 2.0])
def test_a_stretched_look_undoes_a_squeeze_in_any_direction(angle_rad):
    turn = cv2.Rodrigues(np.array([0, 0, angle_rad]))[0][:2, :2]
    squeeze = turn * (2.5**-0.5, 2.5**0.5) @ turn.T
    known_px, known = features_of(np.eye(2), Look(2.0, 150))

    def right_matches(stretch):
        places_px, descriptors = features_of(squeeze, Look(2.0, 100, stretch))
        likeness = descriptors @ known.T / DESCRIPTOR_LENGTH**2
        is_near = np.linalg.norm(places_px - known_px[likeness.argmax(axis=1)], axis=1) < 3
        return np.count_nonzero(is_near & (likeness.max(axis=1) > 0.8))

    assert right_matches(2.5) > max(2 * right_matches(1.0), 8)
