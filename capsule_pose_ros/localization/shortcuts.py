"""Localizes one's own image, video or camera in one call."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import starmap
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Localization
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.devices.capture import CaptureSettings, Source
from capsule_pose_ros.devices.grabber import Grabber
from capsule_pose_ros.devices.sources import live_kind, open_source
from capsule_pose_ros.formats.camera_yaml import read_camera
from capsule_pose_ros.formats.image import check_fits, read_image
from capsule_pose_ros.formats.model import Model, read_model
from capsule_pose_ros.formats.recording import VideoRun, read_recording
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.runtime.resources import NO_MODEL

Name = str | os.PathLike[str]
# The rate that a live camera is asked for, if none is given.
LIVE_RATE_HZ = 30.0
# A live camera that gives no frame for this long is an error. A shorter break is waited out.
PATIENCE_S = 5.0


def localize_image(
    image: np.ndarray | Name, model: Model | Name, calibration: CameraModel | Name | None = None
) -> Localization:
    """One image file, or a uint8 array in BGR or grey. Without a `calibration`, the camera is the model's own."""
    if not (loaded := _model(model)):
        raise InputError("One image cannot be localized without a model. Give the folder that `train` wrote.")
    camera = _camera(calibration, loaded)
    if isinstance(image, str | os.PathLike):
        check_fits(path := Path(image).expanduser(), image := read_image(path), camera)
    return Localizer(loaded, camera, single_frame=True).localize(Frame(0, image))


def localize_frames(
    source: Name | Iterable[np.ndarray | Frame],
    model: Model | Name | None,
    calibration: CameraModel | Name | None = None,
    *,
    rate_hz: float | None = None,
    explore: bool = False,
) -> Iterator[Localization]:
    """A result for each frame of a video, a run, a bag, a live camera, or any iterable of images or frames.

    Without a `calibration`, the camera is the recording's own, or else the model's. Bare images need `rate_hz`. A live
    camera is a device or an address, as for `source:=`; frames that come while the caller is busy are dropped.
    """
    loaded, right, is_live = _model(model), None, False
    if rate_hz is not None and not 0 < rate_hz < np.inf:
        raise InputError(f"`rate_hz` is {rate_hz}. Give the frames per second, above 0.")
    if not isinstance(source, str | os.PathLike):
        camera, frames = _camera(calibration, loaded), _stamped(source, rate_hz)
    elif is_live := bool(live_kind(name := os.fspath(source))):
        camera = _camera(calibration, loaded)
        frames = _newest(open_source(name, CaptureSettings(camera.width, camera.height, rate_hz or LIVE_RATE_HZ)))
    else:
        camera, right, frames = _recorded(Path(name).expanduser(), calibration, loaded, rate_hz)
    return _follow(Localizer(loaded, camera, explore=explore, right=right, background=is_live), frames)


def _follow(localizer: Localizer, frames: Iterator[Frame]) -> Iterator[Localization]:
    with closing(localizer):
        yield from map(localizer.localize, frames)


def _model(model: Model | Name | None) -> Model | None:
    if isinstance(model, str | os.PathLike):
        return None if model == NO_MODEL else read_model(os.fspath(model))
    if not isinstance(model, Model | None):
        raise InputError(f"`model` is of type {type(model).__name__}. Give a model's folder, or `read_model` of one.")
    return model


def _camera(calibration: CameraModel | Name | None, model: Model | None) -> CameraModel:
    if isinstance(calibration, str | os.PathLike):
        return read_camera(Path(calibration).expanduser())
    if isinstance(calibration, CameraModel):
        return calibration
    if calibration is None and model:
        return model.card.camera
    kind = "missing" if calibration is None else f"of type {type(calibration).__name__}"
    raise InputError(f"`calibration` is {kind}. Give the camera's calibration file, or a CameraModel.")


def _recorded(
    path: Path, calibration: CameraModel | Name | None, model: Model | None, rate_hz: float | None
) -> tuple[CameraModel, RightCamera | None, Iterator[Frame]]:
    file = Path(calibration).expanduser() if isinstance(calibration, str | os.PathLike) else None
    recording = read_recording(path, calibration=file, rate_hz=rate_hz)
    if isinstance(recording, VideoRun):
        recording.recorded_camera = recording.recorded_camera or _camera(calibration, model)
        return recording.camera, None, recording.frames()
    camera = recording.camera if calibration is None else _camera(calibration, model)
    return camera, recording.right, iter(recording.frames())


def _stamped(images: Iterable[np.ndarray | Frame], rate_hz: float | None) -> Iterator[Frame]:
    is_one_image = isinstance(images, np.ndarray) and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4))
    if is_one_image or not isinstance(images, Iterable):
        raise InputError(
            f"`source` is one {type(images).__name__}. Give a path, a camera's address or an iterable of images, "
            "or call `localize_image`."
        )

    def stamp(number: int, image: np.ndarray | Frame) -> Frame:
        if isinstance(image, Frame):
            return image
        if not rate_hz:
            raise InputError("The images have no times. Give `rate_hz`, or make each a Frame(stamp_ns, image).")
        return Frame(round(number * 1e9 / rate_hz), image)

    return starmap(stamp, enumerate(images))


def _newest(source: Source) -> Iterator[Frame]:
    with closing(Grabber(source)) as grabber:
        while capture := grabber.take(PATIENCE_S):
            yield Frame(capture.stamp_ns, capture.image_bgr)
        raise InputError(grabber.problem)
