"""What the localizer does once a pose is out, and before the next frame comes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from planting import film, localize

from capsule_pose_ros.core.camera import RightCamera
from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.tracking.alignment import Aligner


def frames_of(clip):
    return list(map(Frame, clip.truth.stamps_ns.tolist(), clip.images))


def spy(monkeypatch, owner, name):
    """A list that gains the result of each call."""
    results, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: results.append(function(*arguments)) or results[-1])
    return results


def test_a_rehearsal_aligns_the_last_frame_and_changes_no_result(model, clip, monkeypatch):
    frames, rehearsed = frames_of(clip.looped(40).intruded(20, clip.images[20:23] // 30)), []
    plain, warm = Localizer(model, clip.camera), Localizer(model, clip.camera)
    passes = spy(monkeypatch, Aligner, "rehearse")
    warm.rehearse()
    for frame in frames[:45]:
        expected, found = plain.localize(frame), warm.localize(frame)
        warm.rehearse()
        assert found.reason is expected.reason
        if found.fix:
            assert np.array_equal(found.fix.world_T_camera.matrix, expected.fix.world_T_camera.matrix)
            assert np.array_equal(found.fix.covariance, expected.fix.covariance)
        rehearsed.append(found.reason is Reason.TRACKED)
    assert len(passes) == sum(rehearsed) > 30
    assert min(each.support for each in passes) > 0.4


@pytest.mark.parametrize(("focal", "waits"), [(1.0, False), (1.33, True)])
def test_a_pose_waits_for_the_lens_only_if_something_is_amiss(model, clip, monkeypatch, focal, waits):
    localizer, before = Localizer(model, clip.miscalibrated(focal).camera), []
    fits = spy(monkeypatch, localizer.solver.lens.probe, "fit")
    for frame in frames_of(clip)[:30]:
        fits.clear()
        localizer.localize(frame, lambda _: before.append(len(fits)))
    assert fits
    assert [count > 0 for count in before[20:]] == [waits] * 10


def test_a_lens_that_drifts_on_a_quiet_track_and_back_is_corrected_both_times(model, capsule):
    clip, camera = film(capsule, 150, 15), capsule.camera
    zoom = cv2.getRotationMatrix2D((camera.cx, camera.cy), 0, 1.06)
    zoomed = np.stack([cv2.warpAffine(image, zoom, (camera.width, camera.height)) for image in clip.images[45:110]])
    drifted = clip.intruded(45, zoomed)
    halfway = localize(model, replace(drifted, images=drifted.images[:110]))
    assert halfway.localizer.solver.lens.corrected.fx == pytest.approx(1.06 * camera.fx, rel=0.02)
    outcome = localize(model, drifted)
    assert outcome.wrong == 0
    assert outcome.posed[-5:].all()
    assert (outcome.localizer.solver.lens.corrected or camera).fx == pytest.approx(camera.fx, rel=0.01)


def test_the_eye_that_tracks_is_the_one_that_is_readied(model, clip, monkeypatch):
    left_T_right = Pose.from_rotvec([0.004, 0, 0], [0, 0, 0])
    localizer = Localizer(model, clip.camera, right=RightCamera(clip.camera, left_T_right))
    left_guesses, passes = spy(monkeypatch, localizer.solver, "anticipate"), spy(monkeypatch, Aligner, "rehearse")
    for frame in frames_of(clip)[:6]:
        found = localizer.localize(Frame(frame.stamp_ns, frame.image_bgr // 30, frame.image_bgr))
    localizer.rehearse()
    assert found.reason is Reason.TRACKED
    assert not left_guesses
    assert passes[0].support > 0.4
