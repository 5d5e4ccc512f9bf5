"""The shipped model under the conditions that a real capsule meets."""

from dataclasses import replace

import numpy as np
import pytest
from planting import film, localize

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.localization.finder import continues_track
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.anatomy import Anatomy, Peristalsis
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import Conditions


@pytest.mark.parametrize("readout_s", [0.0, 0.025])
def test_the_readout_time_is_learned(model, readout_s):
    clip = film(SimulatedCapsule(seed=505, motion="tumbling", conditions=Conditions(readout_s=readout_s)), 45, 15)
    outcome = localize(model, clip)
    assert outcome.localizer.solver.sweep.readout_s == pytest.approx(readout_s, abs=0.003)
    assert np.median(outcome.errors_m[25:]) < 0.0001
    assert outcome.posed.mean() > 0.7


def test_the_resting_wall_gives_the_pose_during_peristalsis(model):
    outcome = localize(model, film(SimulatedCapsule(seed=106, anatomy=Anatomy(peristalsis=Peristalsis())), 45, 15))
    assert outcome.wrong == 0
    assert outcome.posed.mean() > 0.75
    assert np.median(outcome.errors_m) < 0.0003


def test_a_faint_view_that_slides_from_its_guess_must_prove_its_place_again():
    assert continues_track(0.03, support=0.25) and continues_track(0.12, support=0.6)
    assert not continues_track(0.12, support=0.25)


def test_a_slow_camera_is_tracked_and_has_a_velocity(model, capsule):
    localizer = Localizer(model, capsule.camera)
    found = [localizer.localize(frame) for frame in capsule.frames(capsule.stamps_ns(10, 1.5))]
    assert all(each.reason is Reason.TRACKED and each.twist is not None for each in found[2:])


def test_a_panel_and_a_border_that_are_fixed_in_the_image_cost_no_pose_once_learned(model, clip):
    images = clip.images.copy()
    images[:, :, :85] = clip.images[-1, ::-1, :85]
    images[:, -15:] = 70
    outcome = localize(model, replace(clip, images=images))
    assert outcome.wrong == 0
    assert outcome.posed[35:].mean() > 0.95


def test_the_covariance_grows_away_from_the_mapped_views(model, clip):
    def sigma_m(away_m):
        viewpoints = np.array([clip.truth.pose(n).matrix for n in range(20)], np.float32)
        viewpoints[:, 0, 3] += away_m
        localizer = Localizer(replace(model, arrays=replace(model.arrays, viewpoints=viewpoints)), clip.camera)
        localizer.tolerances = replace(localizer.tolerances, position_m=1.0, rotation_rad=1.0)
        return np.sqrt(localizer.localize(Frame(0, clip.images[0])).fix.covariance[0, 0])

    assert sigma_m(0.0) < 0.0005
    assert sigma_m(0.02) > 2 * sigma_m(0.0)
