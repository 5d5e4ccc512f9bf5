"""The last stage of `train`: puts the model together, sets its covariance and tolerances, and measures it.

Some stretches of keyframes are taken out of a trial model. Calibration frames set its covariance and tolerances, and
test frames then judge it. The model that is saved has those settings, and what all the keyframes showed.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from capsule_pose_ros.core.estimate import Tolerances, error_bounds
from capsule_pose_ros.core.metrics import error_vectors, lengths
from capsule_pose_ros.core.sampling import farthest_rows
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.evaluation.prediction import predict
from capsule_pose_ros.formats.model_parts import MIN_VARIANCE_SCALE, MapModel, MapSettings
from capsule_pose_ros.learning.frames import PosedFrames
from capsule_pose_ros.learning.holdout import Role, covered_share, covering_scale
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.map.reconstruction import Reconstruction
from capsule_pose_ros.mapping.map_model import map_model, scene_tolerances
from capsule_pose_ros.mapping.mapper import without_keyframes
from capsule_pose_ros.runtime.progress import progress, say
from capsule_pose_ros.tracking.places import Places
from capsule_pose_ros.training.labels import labels
from capsule_pose_ros.training.mapped import Mapped, Recovery
from capsule_pose_ros.training.selection import load_pyramids
from capsule_pose_ros.training.settings import HOLD_OUT
from capsule_pose_ros.wall.colours import landmark_colours


@dataclass(frozen=True)
class ValidationSettings:
    # Further keyframes would mostly repeat the features of these, and their colours.
    indexed_keyframes: int = 700
    coloured_keyframes: int = 300
    # Held-back stretches adjoin the keyframes, so a new path is a little harder: aim above 95%.
    covered_share: float = 0.965
    # Fewer poses say nothing of their spread.
    min_poses: int = 10
    # A controller cannot steer by a model that is lost most of the time.
    min_localized_share: float = 0.5


VALIDATION = ValidationSettings()


def validated_model(mapped: Mapped, minutes: float | None, base: MapModel | None = None) -> MapModel:
    """`base` is the model that the map took in."""
    start_s, frames, whole = time.monotonic(), mapped.refined_frames, mapped.reconstruction
    pyramids = load_pyramids(frames, whole.view) if mapped.pyramids is None else mapped.pyramids
    roles = HOLD_OUT.roles(frames.run_numbers)
    calibration, test = (frames.cut(roles == role) for role in (Role.CALIBRATION, Role.TEST))
    say(f"Setting the covariance by {len(calibration)} held-back frames, and testing on {len(test)} others.")
    rest = without_keyframes(whole, pyramids, is_held := roles != Role.TRAINING)
    indexed, places = _most_different(whole, VALIDATION.indexed_keyframes), Places.of(base) if base else Places.empty()
    places = _indexed(places, whole, pyramids, indexed[~is_held[indexed]])
    trial = _assembled(replace(mapped, reconstruction=rest), places, base)
    model = _assembled(mapped, _indexed(places, whole, pyramids, indexed[is_held[indexed]]), base)
    trial = _calibrated(replace(trial, settings=model.settings), calibration, mapped.recovery, base)
    tracked, single = (_figures(trial, test, single_frame) for single_frame in (False, True))
    validation = {
        "localizes": tracked["share_within_tolerances"] >= VALIDATION.min_localized_share,
        "calibration_frames": len(calibration),
        "frames": len(test),
        "tracked": tracked,
        "single_frame": single,
    }
    if mapped.recovery:
        sigma_m, sigma_rad = mapped.recovery.sigmas.tolist()
        validation["recovered_poses"] = {"map_sigma_m": sigma_m, "map_sigma_rad": sigma_rad}
    training = {
        **mapped.frames.provenance(),
        "frames_mapped": len(mapped.reconstruction.keyframes),
        "patches": len(mapped.reconstruction.map),
        "minutes_allowed": minutes,
        "minutes_taken": (mapped.seconds + time.monotonic() - start_s) / 60,
    }
    card = replace(trial.card, training=training, validation=validation)
    arrays = replace(model.arrays, colours_rgb=_colours(mapped, base))
    return replace(model, card=card, settings=trial.settings, arrays=arrays, trajectories=_paths(mapped))


def _paths(mapped: Mapped) -> dict[str, Trajectory]:
    """Each run's recovered trajectory, by its number and name."""
    pairs = zip(mapped.frames.runs, mapped.frames.run_truths, strict=True) if mapped.recovery else ()
    return {f"{number}_{run.folder.resolve().name}": path for number, (run, path) in enumerate(pairs, 1)}


def _indexed(places: Places, reconstruction: Reconstruction, pyramids: np.ndarray, keyframes: np.ndarray) -> Places:
    return places.with_keyframes(reconstruction, pyramids, progress(keyframes, "Indexing places", len(keyframes)))


def _assembled(mapped: Mapped, places: Places, base: MapModel | None) -> MapModel:
    """Without colours. Its `variance_scale` is the least that validation may give it."""
    reconstruction, camera = mapped.reconstruction, mapped.frames.runs[0].camera
    field, sigmas, frame_id = labels(mapped, base)
    poses, depth_m = reconstruction.keyframes.poses.select(reconstruction.pinned), reconstruction.depth_m
    model = map_model(reconstruction.map, places, camera, frame_id, depth_m, base=base, viewpoints=poses)
    card = replace(model.card, refined_cameras=model.card.refined_cameras | mapped.refined_cameras)
    settings = MapSettings(depth_m, base.settings.variance_scale if base else MIN_VARIANCE_SCALE, *sigmas.tolist())
    return replace(model, card=card, settings=settings, arrays=replace(model.arrays, **field._asdict()))


def _colours(mapped: Mapped, base: MapModel | None) -> np.ndarray:
    frames, landmarks, poses = mapped.refined_frames, mapped.reconstruction.map, mapped.reconstruction.keyframes.poses
    coloured = _most_different(mapped.reconstruction, VALIDATION.coloured_keyframes)
    shots = ((frames.frame(row).image_bgr, frames.run(row).camera, poses.pose(row)) for row in coloured)
    colours_rgb = landmark_colours(landmarks.patches, shots)
    if base and len(base.arrays.colours_rgb):
        _, rows, old_rows = np.intersect1d(landmarks.ids, base.arrays.ids, return_indices=True)
        colours_rgb[rows] = base.arrays.colours_rgb[old_rows]
    return colours_rgb


def _most_different(reconstruction: Reconstruction, count: int) -> np.ndarray:
    """Up to so many of the keyframes that the images pin down. Roll makes no difference."""
    poses, rows = reconstruction.keyframes.poses, np.flatnonzero(reconstruction.pinned)
    views = np.hstack([poses.positions_m[rows] / reconstruction.depth_m, poses.rotations[rows, :, 2] / 2])
    return rows if len(rows) <= count else np.sort(rows[farthest_rows(views, count)])


def _calibrated(model: MapModel, frames: PosedFrames, recovery: Recovery | None, base: MapModel | None) -> MapModel:
    given, depth_m = model.settings, model.settings.depth_m
    bare = replace(model, settings=MapSettings(depth_m, 1.0, 0.0, 0.0))
    errors, covariances = _localize(bare, frames, Tolerances(np.inf, np.inf))
    if len(errors) < VALIDATION.min_poses:
        return replace(model, settings=replace(given, variance_scale=max(given.variance_scale, 1.0)))
    # The alignment's own covariance allows for a wall that is off as a whole, which must not count twice.
    own = np.median(covariances.diagonal(axis1=1, axis2=2).reshape(-1, 2, 3).mean(axis=2), axis=0)
    labelled = np.square([given.label_sigma_m, given.label_sigma_rad])
    least = np.square([base.settings.label_sigma_m, base.settings.label_sigma_rad]) if base else 0.0
    if recovery:
        # Recovered poses share the map's errors, so those have no say in the scale. The doubt about the shape is too
        # rough to take anything off it.
        scale = covering_scale(errors, covariances, VALIDATION.covered_share, given.variance_scale)
        variances = (labelled / scale - np.minimum(own, np.square(recovery.frame_sigmas) / scale)).clip(min=least)
        covariances += np.diag(variances.repeat(3))
    else:
        variances = (labelled - own).clip(min=least)
        covariances += np.diag(variances.repeat(3))
        scale = covering_scale(errors, covariances, VALIDATION.covered_share, given.variance_scale)
    bounds = np.quantile(error_bounds(scale * covariances), 0.9, axis=0)
    card = replace(model.card, tolerances=scene_tolerances(model.arrays.points_m, depth_m, bounds))
    return replace(model, card=card, settings=MapSettings(depth_m, scale, *np.sqrt(variances).tolist()))


def _figures(model: MapModel, frames: PosedFrames, single_frame: bool) -> dict[str, Any]:
    """A median counts a frame without a pose as a failure, and is None when half the frames have none."""
    tolerances, middle = model.card.tolerances, len(frames) // 2
    vectors, covariances = _localize(model, frames, tolerances, single_frame)
    errors = lengths(vectors)
    medians = np.sort(errors, axis=0)[middle].tolist() if len(errors) > middle else [None, None]
    within = (errors <= (tolerances.position_m, tolerances.rotation_rad)).all(axis=1)
    return {
        "share_published": len(errors) / len(frames),
        "share_within_tolerances": int(within.sum()) / len(frames),
        "median_position_m": medians[0],
        "median_rotation_rad": medians[1],
        "covariance_coverage_95": covered_share(vectors, covariances),
    }


def _localize(
    model: MapModel, frames: PosedFrames, tolerances: Tolerances, single_frame: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The error vectors and covariances of the frames that get a pose. Each stretch starts afresh."""
    cameras = {frames.runs[number].camera for number in frames.run_numbers}
    localizers = {camera: Localizer(model, camera, tolerances, single_frame) for camera in cameras}
    errors, covariances, numbers = [], [], np.unique(frames.stretches)
    for number in progress(numbers, "Validating", len(numbers)):
        stretch = frames.select(frames.stretches == number)
        localizer = localizers[stretch.run(0).camera]
        localizer.reset()
        prediction = predict(localizer, map(stretch.frame, range(len(stretch))))
        errors.append(error_vectors(prediction.poses, stretch.truth.select(prediction.posed)))
        covariances.append(prediction.covariances)
    return np.concatenate(errors), np.concatenate(covariances)  # type: ignore[arg-type]
