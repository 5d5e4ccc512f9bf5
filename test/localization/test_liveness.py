"""Stale pictures get no pose, and a capsule at rest keeps its own."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from planting import STORED_H264, Clip, film, localize, slowing

from capsule_pose_ros.core.estimate import Reason
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.localization.liveness import Liveness
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.simulation.capsule import SimulatedCapsule
from capsule_pose_ros.vision.picture import Picture

ONSET = 20


def changed(clip, change):
    """`change` gets each image from the onset on, and its number."""
    later = [change(image, number) for number, image in enumerate(clip.images[ONSET:])]
    return clip.intruded(ONSET, np.array(later, np.uint8))


def jittering(clip):
    return changed(clip, lambda image, n: cv2.warpAffine(image, np.c_[np.eye(2), [n % 2 / 2] * 2], image.shape[1::-1]))


FREEZES = {
    "exact": lambda clip: clip.looped(ONSET),
    "then faint noise": lambda clip: clip.looped(ONSET).noisy(0.7, ONSET),
    "then loud noise": lambda clip: clip.looped(ONSET).noisy(5, ONSET),
    "noise throughout": lambda clip: clip.looped(ONSET).noisy(2),
    "JPEG under noise": lambda clip: clip.as_jpeg().looped(ONSET).noisy(2),
    "jitter": lambda clip: jittering(clip.looped(ONSET)),
    "overlay": lambda clip: clip.looped(ONSET).with_clock(),
    "H.264": lambda clip: clip.looped(ONSET).as_h264(),
    "noise, B-frames": lambda clip: clip.looped(ONSET).noisy(1.5).as_h264(options=STORED_H264),
    "2 buffers": lambda clip: clip.looped(ONSET, 2),
    "3 buffers, H.264": lambda clip: clip.looped(ONSET, 3).as_h264(),
    "4 buffers, noise": lambda clip: clip.looped(ONSET, 4).noisy(2),
    "80% stuck": lambda clip: clip.stuck(ONSET, 0.8),
    "80% stuck, noise": lambda clip: clip.stuck(ONSET, 0.8).noisy(2),
}
CAMERAS = {"raw": lambda clip: clip, "JPEG": Clip.as_jpeg, "H.264": Clip.as_h264, "noisy": lambda clip: clip.noisy(2)}


@pytest.fixture(scope="module")
def resting(capsule):
    return film(capsule, 60, 15, np.zeros_like)


def stale_frames(clip):
    liveness = Liveness()
    return np.array([liveness.is_stale(Picture.from_bgr(image), 1 / clip.rate_hz) for image in clip.images])


@pytest.mark.parametrize("freeze", FREEZES)
def test_a_freeze_is_caught_before_the_pose_is_wrong(model, clip, freeze):
    outcome = localize(model, FREEZES[freeze](clip))
    assert outcome.posed[1:ONSET].all()
    assert not outcome.posed[ONSET + 1 :].any()
    assert outcome.wrong == 0
    assert outcome.usual_refusal == Reason.FROZEN.value


@pytest.mark.parametrize("freeze", ["exact", "then loud noise", "noise throughout", "overlay", "H.264"])
def test_a_freeze_at_rest_is_caught_within_a_third_of_a_second(resting, freeze):
    stale = stale_frames(FREEZES[freeze](resting))
    assert stale[:ONSET].sum() <= 1
    assert stale[ONSET + 5 :].all()


def test_a_freeze_in_a_tumble_that_no_flow_follows():
    tumble = film(SimulatedCapsule(seed=42, motion="tumbling"), 40, 15)
    assert stale_frames(tumble.looped(30).noisy(2))[30:].all()


@pytest.mark.parametrize("camera", ["voyager", "potensic"])
def test_larger_pictures_are_judged_alike(camera):
    halting = film(SimulatedCapsule(camera, 503), 16, 15, lambda t: np.minimum(t, 0.4))
    assert stale_frames(halting).sum() <= 1
    assert stale_frames(halting.looped(5).noisy(2))[5:].all()


@pytest.mark.parametrize(
    "spoil", [lambda c: c.stuck(ONSET, 0.25), lambda c: c.torn(ONSET, 2), lambda c: c.torn(ONSET, 12)]
)
def test_an_old_part_does_not_give_the_pose(model, clip, spoil):
    outcome = localize(model, spoil(clip))
    assert outcome.wrong == 0
    assert outcome.posed[ONSET:].mean() > 0.5


def test_a_half_that_sticks_behind_a_codec_is_blacked_out(model):
    outcome = localize(model, film(SimulatedCapsule(seed=41), 110, 44).stuck(30, 0.5).as_h264())
    assert outcome.wrong == 0


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_capsule_that_rests_or_slows_to_rest_keeps_its_poses(model, capsule, resting, camera):
    for each in (resting, film(capsule, 45, 15, slowing)):
        assert (~localize(model, CAMERAS[camera](each)).posed).sum() <= 1


@pytest.mark.parametrize("camera", ["raw", "JPEG", "noisy"])
def test_a_sudden_halt_is_no_freeze_while_the_noise_goes_on(capsule, camera):
    assert stale_frames(CAMERAS[camera](film(capsule, 30, 15, lambda t: np.minimum(t, 1)))).sum() <= 1


def test_a_rest_that_a_codec_holds_whole_cannot_be_told_from_a_freeze(capsule):
    held = film(capsule, 40, 44, np.zeros_like).as_h264(30, {"preset": "ultrafast", "tune": "zerolatency"})
    assert (held.images[-1] == held.images[-20]).all()
    assert stale_frames(held)[-20:].all()


def test_poses_come_back_after_a_freeze(model, clip):
    outcome = localize(model, clip.intruded(ONSET, clip.looped(ONSET).noisy(2).images[ONSET:35]))
    assert outcome.wrong == 0
    assert outcome.posed[38:].all()


@pytest.mark.parametrize("rocking_hz", [2, 5, 7.5])
def test_a_rocking_capsule_is_not_taken_for_buffers(capsule, rocking_hz):
    rocking = film(capsule, 40, 15, lambda t: 1 + 0.05 * np.sin(2 * np.pi * rocking_hz * t + 0.3))
    assert stale_frames(rocking).sum() <= 4


def test_buffers_that_go_round_are_believed_only_after_enough_new_views(clip):
    images = clip.looped(10, 3).images[:22]
    recoded, recovered = images[-12:, ::-1], clip.images[22:34]
    assert stale_frames(replace(clip, images=np.concatenate([images, recoded])))[13:].all()
    stale = stale_frames(replace(clip, images=np.concatenate([images, recovered])))
    assert stale[13:30].all()
    assert not stale[30:].any()


@pytest.mark.parametrize("buffers", [2, 3, 4])
def test_buffers_behind_a_codec_at_a_high_rate(capsule, buffers):
    assert stale_frames(film(capsule, 70, 44).looped(ONSET, buffers).as_h264())[ONSET + 3 :].all()


@pytest.mark.parametrize("light", [0.7, 1.4])
def test_a_change_of_exposure_at_rest_is_no_freeze(resting, light):
    assert stale_frames(changed(resting, lambda image, _: (image * light).clip(max=255))).sum() <= 2


def test_less_gain_at_rest_is_no_freeze(resting):
    assert stale_frames(resting.intruded(0, resting.noisy(4).images[:ONSET])).sum() <= 2


def test_a_clock_that_is_set_back_ends_no_freeze(model, clip):
    localizer, stamps_ns = Localizer(model, clip.camera), clip.truth.stamps_ns % 2_000_000_000
    frames = map(Frame, stamps_ns.tolist(), clip.looped(ONSET).noisy(2).images)
    assert not any([localizer.localize(frame).fix for frame in frames][ONSET:])
