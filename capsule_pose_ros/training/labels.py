"""How a finished map's poses become the world's. See `map.label_field`."""

from dataclasses import replace

import numpy as np

from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.map.label_field import LabelCorrection, LabelField
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.mapping.label_fit import fit_label_field, robust_sigmas
from capsule_pose_ros.training.mapped import Mapped
from capsule_pose_ros.training.settings import EXTENSION


def labels(mapped: Mapped, base: MapModel | None) -> tuple[LabelField, np.ndarray, str]:
    """The label field, the deviations (2,) that it leaves, and the world frame's id."""
    reconstruction, field = mapped.reconstruction, label_field(base) if base else LabelField.empty()
    if recovery := mapped.recovery:
        is_kept = base and base.card.world_frame_id == recovery.world_frame_id
        return field if is_kept else LabelField.empty(), recovery.sigmas, recovery.world_frame_id
    given, frame_id = reconstruction.priors[0], mapped.frames.runs[0].world_frame_id
    fitted, sigmas = fit_label_field(reconstruction, given)
    if not base:
        return fitted, sigmas, frame_id
    if len(field.bump_steps):
        # The old field knows poses that the new runs lack, so it stays unless they contradict it.
        left = robust_sigmas((given.poses.inverse() @ _in_lab(field, reconstruction.keyframes.poses)).steps)
        if (left < EXTENSION.field_sigmas * label_sigmas(base)).all():
            fitted, sigmas = field, left
    return fitted, np.maximum(sigmas, (base.settings.label_sigma_m, base.settings.label_sigma_rad)), frame_id


def label_field(model: MapModel) -> LabelField:
    return LabelField(*(getattr(model.arrays, name) for name in LabelField._fields))


def label_sigmas(model: MapModel) -> np.ndarray:
    """(2,): how far its map may be off in its world frame."""
    settings = model.settings
    return np.sqrt(settings.variance_scale) * np.array([settings.label_sigma_m, settings.label_sigma_rad])


def with_field(frames: PosedFrames, field: LabelField) -> PosedFrames:
    """Takes their poses from the map's frame to the lab's."""

    def moved(path: Trajectory) -> Trajectory:
        is_moved = len(path) and len(field.bump_steps)
        return _in_lab(field, Poses.from_trajectory(path)).at(path.stamps_ns) if is_moved else path

    return replace(frames, truth=moved(frames.truth), run_truths=list(map(moved, frames.run_truths)))


def _in_lab(field: LabelField, poses: Poses) -> Poses:
    correction = LabelCorrection(field)
    return Poses.of(pose @ correction.at(pose.inverse())[0].inverse() for pose in map(poses.pose, range(len(poses))))
