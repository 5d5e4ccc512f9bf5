"""Makes a model of a map."""

import math
from dataclasses import dataclass, replace

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.formats.model_parts import MapArrays, MapModel, MapSettings, ModelCard
from capsule_pose_ros.map.label_field import LabelField
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.runtime.resources import package_version
from capsule_pose_ros.tracking.places import Places


@dataclass(frozen=True)
class ModelSettings:
    # The position tolerance is at least this share of the scene's size; the rotation's moves the wall by as much.
    scene_share: float = 0.025
    # Tolerances leave this much room above the usual error bound.
    headroom: float = 1.5
    # In a scene the size of an organ, a pose that is further off is wrong. In a larger one the limit is a share of it.
    organ_size_m: float = 0.5
    organ_tolerances: tuple[float, float] = (0.005, math.radians(5.0))
    large_scene_tolerances: tuple[float, float] = (0.1, math.radians(15.0))
    # The scale of the covariance where no validation has set it. Validated models get from half of this to this.
    usual_variance_scale: float = 1.4


MODEL = ModelSettings()


def map_model(
    landmarks: Map,
    places: Places,
    camera: CameraModel,
    world_frame_id: str,
    depth_m: float,
    sigmas: tuple[float, float] = (0.0, 0.0),
    base: MapModel | None = None,
    viewpoints: Poses | None = None,
) -> MapModel:
    """`sigmas` are the map's own doubt in metres and radians, and `viewpoints` its keyframes' world_T_camera.

    `base` is the model that the map grew from. It hands on all that belongs to its frame and its wall.
    """
    seen = np.zeros((0, 3, 4)) if viewpoints is None else viewpoints.matrices
    field, scale = LabelField.empty()._asdict(), MODEL.usual_variance_scale
    training = {"package_version": package_version(), "patches": len(landmarks)}
    card = ModelCard("map", world_frame_id, camera, scene_tolerances(landmarks.points_m, depth_m), training, {})
    if base:
        seen, scale = np.concatenate([base.arrays.viewpoints, seen]), base.settings.variance_scale
        field = {name: getattr(base.arrays, name) for name in field}
        card = replace(base.card, world_frame_id=world_frame_id, training=training, validation={})
    variances = np.square(sigmas) / scale
    if base:
        variances = np.maximum(variances, np.square([base.settings.label_sigma_m, base.settings.label_sigma_rad]))
    return MapModel(
        card,
        MapSettings(float(depth_m), scale, *np.sqrt(variances).tolist()),
        MapArrays(**vars(landmarks.to_arrays()), **field, viewpoints=seen.astype(np.float32)),
        places.network_onnx,
        places=places.to_arrays(landmarks),
        inherited_onnx=base.regions_onnx if base else b"",
    )


def scene_tolerances(points_m: np.ndarray, depth_m: float, bounds: np.ndarray | None = None) -> Tolerances:
    """`bounds` is the usual 95% error bound, in metres and radians."""
    if not len(points_m):
        return Tolerances(*MODEL.organ_tolerances)
    size_m = float(np.linalg.norm(np.ptp(np.percentile(points_m, (1, 99), axis=0), axis=0)))
    wanted = MODEL.scene_share * size_m / np.array([1.0, depth_m])
    wanted = np.maximum(wanted, 0 if bounds is None else MODEL.headroom * bounds)
    is_organ = size_m < MODEL.organ_size_m
    limits = MODEL.organ_tolerances if is_organ else np.multiply(MODEL.large_scene_tolerances, (size_m, 1.0))
    return Tolerances(*np.minimum(wanted, limits).tolist())
