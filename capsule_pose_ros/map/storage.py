"""A reconstruction as one npz file of plain arrays."""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.formats.model_parts import LandmarkArrays
from capsule_pose_ros.formats.schema import Array, checked, read_arrays, refusing, require, write_arrays
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.map.poses import Poses
from capsule_pose_ros.map.priors import PosePriors
from capsule_pose_ros.map.reconstruction import Inheritance, Keyframes, Observations, Reconstruction, RigCamera
from capsule_pose_ros.vision.matching import MATCH
from capsule_pose_ros.vision.pyramid import LEVELS

# Version 2 added the lenses and the inheritance.
FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class _Stored:
    """A view is its width, height, fx, fy, cx and cy. A pose is its rotation matrix, then its position."""

    rounds: Annotated[np.ndarray, Array("int64", (), 0)]
    prior_sources: Annotated[np.ndarray, Array("int64", (), 0)]
    lenses_json: Annotated[np.ndarray, Array("uint8", ("bytes",))]
    inheritance: Annotated[np.ndarray, Array("float64", (3,), 0)]
    camera_views: Annotated[np.ndarray, Array("float64", ("cameras", 6))]
    camera_poses: Annotated[np.ndarray, Array("float64", ("cameras", 3, 4))]
    run_numbers: Annotated[np.ndarray, Array("int64", ("keyframes",), 0)]
    frame_numbers: Annotated[np.ndarray, Array("int64", ("keyframes",), 0)]
    stamps_ns: Annotated[np.ndarray, Array("int64", ("keyframes",))]
    stretches: Annotated[np.ndarray, Array("int64", ("keyframes",), 0)]
    keyframe_poses: Annotated[np.ndarray, Array("float64", ("keyframes", 3, 4))]


@dataclass(frozen=True, eq=False)
class _StoredObservations:
    keyframes: Annotated[np.ndarray, Array("int64", ("observations",), 0)]
    cameras: Annotated[np.ndarray, Array("uint8", ("observations",))]
    landmarks: Annotated[np.ndarray, Array("int64", ("observations",), 0)]
    x: Annotated[np.ndarray, Array("float64", ("observations",))]
    y: Annotated[np.ndarray, Array("float64", ("observations",))]
    xx: Annotated[np.ndarray, Array("float64", ("observations",), 0)]
    xy: Annotated[np.ndarray, Array("float64", ("observations",))]
    yy: Annotated[np.ndarray, Array("float64", ("observations",), 0)]
    correlation: Annotated[np.ndarray, Array("float64", ("observations",), 0, 1.01)]
    level: Annotated[np.ndarray, Array("int8", ("observations",), 0, LEVELS - 1)]

    @staticmethod
    def of(seen: Observations) -> "_StoredObservations":
        columns = (seen.matches[field.name] for field in fields(_StoredObservations)[3:])
        return _StoredObservations(seen.keyframes, seen.cameras, seen.landmarks, *columns)

    def observations(self) -> Observations:
        matches = np.ones(len(self.x), MATCH)
        for field in fields(self)[3:]:
            matches[field.name] = getattr(self, field.name)
        return Observations(self.keyframes, self.cameras, self.landmarks, matches)


@dataclass(frozen=True, eq=False)
class _StoredPriors:
    """`origins` is empty for priors in the world."""

    keyframes: Annotated[np.ndarray, Array("int64", ("priors",), 0)]
    poses: Annotated[np.ndarray, Array("float64", ("priors", 3, 4))]
    covariances: Annotated[np.ndarray, Array("float64", ("priors", 6, 6))]
    constrained: Annotated[np.ndarray, Array("bool", (6,))]
    origins: Annotated[np.ndarray, Array("int64", ("origins",), 0)]


def write_reconstruction(path: Path, reconstruction: Reconstruction, overwrite: bool = False) -> None:
    keyframes, views = reconstruction.keyframes, [camera.view for camera in reconstruction.cameras]
    stored = _Stored(
        np.array(reconstruction.rounds),
        np.array(len(reconstruction.priors)),
        np.frombuffer(json.dumps([asdict(lens) for lens in reconstruction.lenses]).encode(), np.uint8),
        np.array(reconstruction.inheritance, float),
        np.array([(view.width, view.height, view.fx, view.fy, view.cx, view.cy) for view in views], float),
        Poses.of(camera.first_T_camera for camera in reconstruction.cameras).matrices,
        keyframes.run_numbers,
        keyframes.frame_numbers,
        keyframes.stamps_ns,
        keyframes.stretches,
        keyframes.poses.matrices,
    )
    parts = {
        "": vars(stored),
        "map.": vars(reconstruction.map.to_arrays()),
        "seen.": vars(_StoredObservations.of(reconstruction.observations)),
    }
    for number, priors in enumerate(reconstruction.priors):
        origins = np.zeros(0, np.int64) if priors.origins is None else priors.origins
        parts[f"priors{number}."] = vars(priors) | {"poses": priors.poses.matrices, "origins": origins}
    arrays = {prefix + name: array for prefix, part in parts.items() for name, array in part.items()}
    write_arrays(path, {"format_version": np.array(FORMAT_VERSION), **arrays}, overwrite)


def read_reconstruction(path: Path) -> Reconstruction:
    with refusing(path, "Remove it, and build the map again."):
        arrays = read_arrays(path)
        require(arrays.get("format_version") in (1, 2), f"it is not a reconstruction of version 1 to {FORMAT_VERSION}")
        if arrays["format_version"] == 1:
            arrays |= {"lenses_json": np.frombuffer(b"[]", np.uint8), "inheritance": np.array(Inheritance(), float)}

        def part(kind: Any, prefix: str) -> Any:
            return checked(
                kind, {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            )

        stored, landmarks = part(_Stored, ""), Map.from_arrays(part(LandmarkArrays, "map."))
        seen, poses = (
            part(_StoredObservations, "seen.").observations(),
            Poses.from_matrices(stored.keyframe_poses),
        )
        priors = tuple(_priors(part(_StoredPriors, f"priors{n}."), len(poses)) for n in range(stored.prior_sources))
        listed = (CameraModel(**each) for each in json.loads(stored.lenses_json.tobytes()))
        lenses = tuple(replace(each, distortion=tuple(each.distortion)) for each in listed)
        # The kernels do not check an index.
        for rows, count in zip(seen, (len(poses), len(stored.camera_views), len(landmarks)), strict=False):
            require((rows < count).all(), "an observation names a keyframe, camera or landmark that it lacks")
    mounts = Poses.from_matrices(stored.camera_poses)
    cameras = tuple(
        RigCamera(CameraModel(int(width), int(height), *lens), mounts.pose(number))
        for number, (width, height, *lens) in enumerate(stored.camera_views.tolist())
    )
    keyframes = Keyframes(stored.run_numbers, stored.frame_numbers, stored.stamps_ns, stored.stretches, poses)
    inheritance = Inheritance(int(stored.inheritance[0]), *stored.inheritance[1:].tolist())
    return Reconstruction(cameras, keyframes, priors, landmarks, seen, int(stored.rounds), 0, lenses, inheritance)


def _priors(stored: _StoredPriors, keyframes: int) -> PosePriors:
    named = (
        len(stored.origins) in (0, len(stored.keyframes))
        and (np.append(stored.keyframes, stored.origins) < keyframes).all()
    )
    require(named, "a prior names a keyframe that it lacks")
    origins = stored.origins if len(stored.origins) else None
    return PosePriors(
        stored.keyframes, Poses.from_matrices(stored.poses), stored.covariances, stored.constrained, origins
    )
