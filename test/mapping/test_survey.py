from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from capsule_pose_ros.core.pose import Pose, eyes_m
from capsule_pose_ros.localization.texture import extract_detail
from capsule_pose_ros.localization.view import Rectifier, working_view
from capsule_pose_ros.mapping.footage import Footage, Sightings
from capsule_pose_ros.mapping.label_fit import fit_label_field
from capsule_pose_ros.mapping.survey import SEARCH_RADII, MappingError, Survey, first_survey, next_survey
from capsule_pose_ros.simulation.capsule import SimulatedCapsule


@pytest.fixture(scope="module")
def capsule():
    return SimulatedCapsule(seed=7)


def film(capsule, poses):
    view = working_view(capsule.camera)
    rectify = Rectifier(capsule.camera, view)
    details = [extract_detail(rectify(capsule.renderer.render(pose, i))) for i, pose in enumerate(poses)]
    labels = np.array([pose.inverse().matrix for pose in poses])
    return Footage(view, np.array(details), labels, np.zeros(len(poses), int))


def stepped(poses, steps):
    return np.array(
        [(Pose.from_rotvec(s[:3], s[3:]) @ Pose.from_matrix(p)).matrix for p, s in zip(poses, steps, strict=True)]
    )


def test_noisy_labels_give_true_poses_and_a_true_wall(capsule):
    footage = film(capsule, [capsule.path.pose(i / 10) for i in range(100)])
    sigmas = np.array([0.0002, np.radians(0.2)])
    noisy = replace(
        footage, labels=stepped(footage.labels, np.random.default_rng(0).normal(0, sigmas.repeat(3), (100, 6)))
    )
    survey = first_survey(noisy)
    for _ in SEARCH_RADII:
        survey = next_survey(noisy, survey)
    assert np.median(np.linalg.norm(eyes_m(survey.poses) - eyes_m(footage.labels), axis=1)) < 0.00015
    assert np.allclose(survey.label_sigmas, sigmas, rtol=0.3)
    assert np.median([abs(capsule.stomach.clearance_m(point)) for point in survey.patches.points_m[::100]]) < 0.0007


def test_turning_on_the_spot_is_too_little_parallax(capsule):
    poses = [capsule.path.pose(0.0) @ Pose.from_rotvec([0, 0, 0], [0.01 * i, 0.02 * i, 0]) for i in range(40)]
    with pytest.raises(MappingError, match="parallax"):
        first_survey(film(capsule, poses))


@pytest.mark.parametrize("repeats", [True, False])
def test_only_a_label_error_that_repeats_is_learned(capsule, repeats):
    poses = np.array([capsule.path.pose(i / 5).inverse().matrix for i in range(1500)])
    drift = gaussian_filter1d(np.random.default_rng(0).normal(size=(1500, 6)), 15, axis=0)
    steps = 0.001 * (np.tile(np.sin(eyes_m(poses) / 0.06), 2) if repeats else drift / drift.std())
    footage = Footage(capsule.camera, None, stepped(poses, steps), None)
    seen = Sightings(np.arange(1500).repeat(20), None, None)
    field, _ = fit_label_field(footage, Survey(None, poses, seen, np.full(2, steps.std()), 0.03))
    expected = footage.labels if repeats else poses
    corrected = np.array([field.corrected(Pose.from_matrix(pose)).matrix for pose in poses])
    assert np.median(np.linalg.norm(eyes_m(corrected) - eyes_m(expected), axis=1)) < 0.0001
