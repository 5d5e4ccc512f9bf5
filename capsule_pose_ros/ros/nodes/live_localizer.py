"""The localizer that `pose_node` runs, which is renewed when the model or the calibration changes."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.formats.atomic import check_output
from capsule_pose_ros.formats.model import Model, read_model, write_model
from capsule_pose_ros.formats.world_frame import REPLAY_PREFIX
from capsule_pose_ros.localization.localizer import ORGAN_TOLERANCES, Localizer
from capsule_pose_ros.ros.environment import ros_home
from capsule_pose_ros.ros.parameters import PoseParameters
from capsule_pose_ros.runtime.resources import NO_MODEL

# Without a model, a localizer for this camera loads the kernels, so that the first frame need not wait for them.
STAND_IN = CameraModel(250, 250, 150.0, 150.0, 124.5, 124.5)


def read_chosen_model(settings: PoseParameters) -> Model | None:
    return None if settings.model == NO_MODEL else read_model(settings.model)


def tolerances_of(settings: PoseParameters, model: Model | None) -> Tolerances:
    usual = model.card.tolerances if model else ORGAN_TOLERANCES
    return Tolerances(
        settings.position_tolerance_m or usual.position_m, settings.rotation_tolerance_rad or usual.rotation_rad
    )


def open_localizer(
    settings: PoseParameters, model: Model | None, camera: CameraModel | None = None, right: RightCamera | None = None
) -> Localizer:
    camera = _with_readout(camera or (model.card.camera if model else STAND_IN), model)
    tolerances = tolerances_of(settings, model)
    return Localizer(model, camera, tolerances, explore=settings.explore, right=right, background=True)


def is_made_for(localizer: Localizer, camera: CameraModel, right: RightCamera | None) -> bool:
    camera, own = _with_readout(camera, localizer.model), localizer.right
    if replace(localizer.camera, name=camera.name) != camera or localizer.camera.readout_s != camera.readout_s:
        return False
    if own is None or right is None:
        return own is right
    return own.camera == right.camera and np.array_equal(own.left_T_right.matrix, right.left_T_right.matrix)


def save_map(localizer: Localizer, folder: str, name_of: Callable[[str], str]) -> Path:
    """Stores the map as a model, and never overwrites. `name_of` gives the published name of the map's frame."""
    dated = ros_home() / "capsule_models" / f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    path = Path(folder).expanduser().absolute() if folder else dated
    check_output(path, remedy="set the parameter save_to to a new folder")
    model = localizer.to_model()
    card = replace(model.card, world_frame_id=name_of(model.card.world_frame_id).removeprefix(REPLAY_PREFIX))
    write_model(path, replace(model, card=card))
    return path


def _with_readout(camera: CameraModel, model: Model | None) -> CameraModel:
    """CameraInfo cannot carry a shutter's readout time. A camera of the model's size is taken to have the model's."""
    known = model.card.camera if model else camera
    is_alike = (known.width, known.height) == (camera.width, camera.height)
    return replace(camera, readout_s=camera.readout_s or known.readout_s * is_alike)
