"""A wrong lens and a reshaped wall hold the output, and each gets its own name."""

from dataclasses import replace

import numpy as np
import pytest
from planting import film, localize, reshaped

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.label_field import pose_features
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.simulation.conditions import SENSOR
from capsule_pose_ros.simulation.renderer import Renderer
from capsule_pose_ros.simulation.stomach import Anatomy


def estimates(localizer, clip):
    return list(map(localizer.localize, map(Frame, clip.truth.stamps_ns.tolist(), clip.images)))


@pytest.mark.parametrize("focal", [1.33, 0.75])
def test_another_lens_is_held_and_named_within_two_seconds(model, clip, focal):
    outcome = localize(model, clip.miscalibrated(focal))
    assert outcome.wrong == 0
    assert set(outcome.reasons[30:]) == {Reason.WRONG_LENS.value}


@pytest.mark.parametrize(("focal", "centre_px"), [(1.1, 0), (0.9, 0), (1.05, 0), (1, 5)])
def test_a_lens_that_has_drifted_is_corrected_within_two_seconds(model, clip, focal, centre_px):
    found = estimates(Localizer(model, clip.miscalibrated(focal, centre_px).camera), clip)
    errors_m = [
        each.fix and each.fix.world_T_camera.position_m - clip.truth.positions_m[n] for n, each in enumerate(found)
    ]
    assert all(each.fix for each in found[30:])
    assert np.median(np.linalg.norm(errors_m[30:], axis=1)) < 0.0004
    assert all(error_m is None or np.linalg.norm(error_m) < 0.005 for error_m in errors_m)
    lens = found[-1].fix.corrected_lens
    np.testing.assert_allclose([lens.fx, lens.cx], [clip.camera.fx, clip.camera.cx], rtol=0.01)


def test_a_sound_lens_is_left_alone(model, clip):
    assert {each.fix.corrected_lens for each in estimates(Localizer(model, clip.camera), clip)} == {None}


def test_a_correction_is_not_believed_from_one_view(model, capsule):
    outcome = localize(model, film(capsule, 45, 15, np.zeros_like).miscalibrated(1.08))
    assert set(outcome.reasons[20:]) == {Reason.WRONG_LENS.value}


@pytest.mark.parametrize(("focal", "centre_px"), [(0.98, 0), (1.02, 0), (1, 2)])
def test_a_slightly_wrong_lens_widens_the_covariance(model, clip, focal, centre_px):
    outcome = localize(model, clip.miscalibrated(focal, centre_px))
    assert outcome.posed.all()
    assert outcome.coverage >= 0.9


def test_the_error_of_another_lens_is_measured(model, clip):
    localizer = Localizer(model, clip.miscalibrated(1.33).camera)
    estimates(localizer, clip)
    assert localizer.solver.lens.error[0] == pytest.approx(-0.33, rel=0.2)


@pytest.mark.parametrize(("wavelength_m", "seed"), [(0.07, 0), (0.1, 1), (0.12, 2), (0.14, 3)])
def test_a_reshaped_wall_is_held_and_named(model, clip, wavelength_m, seed):
    outcome = localize(reshaped(model, 0.002, wavelength_m, seed), clip)
    assert not outcome.posed.any()
    assert outcome.usual_refusal == Reason.DEFORMED.value


def test_poses_return_when_the_wall_does(model):
    capsule = SimulatedCapsule(seed=503, anatomy=Anatomy(deformation_m=0.002))
    bent_m = capsule.stomach.wall_at_m(0.0)
    capsule.stomach.wall_at_m = lambda time_s: bent_m if 1 <= time_s < 3 else capsule.stomach.wall_m
    outcome = localize(model, film(capsule, 95, 15))
    assert outcome.wrong == 0
    assert outcome.posed[:15].all() and not outcome.posed[15:45].any() and outcome.posed[90:].all()


def with_field(model, world_T_cameras, step):
    """A label field of about that pose step near those poses."""
    scales = np.repeat([1 / 0.03, 0.7], [3, 9])
    centres = pose_features(np.array([pose.inverse().matrix for pose in world_T_cameras])) * scales
    field = {"bump_scales": scales, "bump_centres": centres, "bump_steps": np.array([step] * len(centres))}
    return replace(model, arrays=replace(model.arrays, **field))


def test_a_label_field_is_undone_for_the_guess_and_the_landmarks(model, clip, monkeypatch):
    short = replace(clip, images=clip.images[:8], truth=clip.truth.select(slice(8)))
    plain = estimates(Localizer(model, clip.camera), short)
    localizer = Localizer(with_field(model, [clip.truth.pose(4)], [0.004, 0, 0, 0, 0.5, 0]), clip.camera)
    localizer.tolerances = replace(localizer.tolerances, position_m=1.0, rotation_rad=3.0)
    first, *_ = estimates(localizer, replace(short, images=short.images[:1]))
    monkeypatch.setattr(localizer.solver.recognizer, "recognize", lambda *_: [])
    monkeypatch.setattr(localizer.solver._finder, "_last_T_map", None)
    rest = estimates(localizer, replace(short, images=short.images[1:], truth=short.truth.select(slice(1, 8))))
    for bent, true in zip([first, *rest], plain, strict=True):
        assert np.linalg.norm((bent.fix.world_T_camera.inverse() @ true.fix.world_T_camera).rotvec_rad) > 0.3
    seen, truly = (each.fix.world_T_camera.inverse().apply(each.fix.landmarks_m) for each in (first, plain[0]))
    np.testing.assert_allclose(seen, truly, atol=1e-7)


def test_the_covariance_grows_where_a_label_field_fades(model, clip):
    here, step = clip.truth.pose(0), [0.001, 0, 0, 0, 0, 0]

    def variance(of_model):
        return Localizer(of_model, clip.camera).localize(Frame(0, clip.images[0])).fix.covariance[0, 0]

    def sigma_m(trained_at):
        return np.sqrt(variance(with_field(model, [trained_at], step)) - variance(model))

    assert sigma_m(here) < 0.0003
    assert sigma_m(here @ Pose(np.eye(3), np.array([0.0, 0.0, 0.2]))) == pytest.approx(0.001, rel=0.1)


@pytest.mark.parametrize("seed", [80, 81, 82, 83, 84, 88])
def test_a_capsule_that_enters_water_gets_no_wrong_pose(model, seed):
    capsule = SimulatedCapsule(seed=seed)
    dry = film(capsule, 20, 15)
    capsule.renderer = Renderer(capsule.stomach, dry.miscalibrated(1.33).camera)
    outcome = localize(model, film(capsule, 60, 15).intruded(0, dry.images))
    assert outcome.posed[:20].mean() > 0.8
    assert not outcome.posed[20:].any()


def test_a_lens_that_a_flat_view_cannot_check_is_in_the_covariance(model):
    outcome = localize(model, film(SimulatedCapsule(seed=3001), 60, 44).miscalibrated(1.05))
    assert outcome.posed.any()
    assert outcome.coverage >= 0.9


def test_the_misfit_of_a_faint_view_gives_a_gross_error_of_the_lens_away(model):
    clip = film(SimulatedCapsule(seed=5003, motion="lying", conditions=SENSOR), 32, 15, lambda t: t + 4.8)
    assert localize(model, clip.miscalibrated(1.18)).wrong == 0


def test_a_wrong_lens_stays_held_while_it_makes_the_wall_seem_to_move(model):
    clip = film(SimulatedCapsule(seed=4002, motion="tumbling"), 110, 15)
    assert not localize(model, clip.miscalibrated(0.75)).posed.any()
