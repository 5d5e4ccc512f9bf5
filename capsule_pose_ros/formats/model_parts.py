"""What a model of each method holds, and the limits of each value. `formats.model` reads and writes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.core.trajectory import Trajectory
from capsule_pose_ros.formats.schema import Array, Number, require

# Training never shrinks the covariance further: a few easy frames must not make a model sure of itself.
MIN_VARIANCE_SCALE = 0.7
# No frame gets a pose from fewer.
MIN_LANDMARKS = 36
MAX_INPUT_PX = 1024
# Functions with @kernel compile the next sizes in. Naming that decorator makes a change here renew their cache.
# A descriptor is a vector of so many bytes, and of this length.
DESCRIPTOR_SIZE, DESCRIPTOR_LENGTH = 32, 200
MAX_WORDS = 4096
# The feature network sees each blob as so many rings, of so many samples.
RINGS, SPOKES = 8, 24


@dataclass(frozen=True, eq=False)
class ModelCard:
    """What `model.json` says of a model of any method. `training` and `validation` are for people to read.

    `refined_cameras` takes a calibration as it was given to the one that the map is true to.
    """

    method: str
    world_frame_id: str
    camera: CameraModel
    tolerances: Tolerances
    training: dict[str, Any]
    validation: dict[str, Any]
    refined_cameras: dict[CameraModel, CameraModel] = field(default_factory=dict)

    def lens_for(self, camera: CameraModel) -> CameraModel:
        return self.refined_cameras.get(camera, camera)


@dataclass(frozen=True)
class MapSettings:
    """`depth_m` is the usual distance to the wall.

    A pose's covariance is `variance_scale` times the sum of the alignment's and that of the lab's poses, the labels.
    """

    depth_m: Annotated[float, Number(1e-5, 100.0)]
    variance_scale: Annotated[float, Number(MIN_VARIANCE_SCALE, 1e12)]
    label_sigma_m: Annotated[float, Number(0.0, 100.0)]
    label_sigma_rad: Annotated[float, Number(0.0, np.pi)]


@dataclass(frozen=True, eq=False)
class LandmarkArrays:
    """The columns of a `Map`'s `Patches`, then its ids."""

    points_m: Annotated[np.ndarray, Array("float32", ("landmarks", 3))]
    axes_m: Annotated[np.ndarray, Array("float32", ("landmarks", 2, 3))]
    sights: Annotated[np.ndarray, Array("float32", ("landmarks", 3))]
    qualities: Annotated[np.ndarray, Array("float32", ("landmarks",), 0, 1)]
    templates: Annotated[np.ndarray, Array("int8", ("landmarks", 12, 12))]
    ids: Annotated[np.ndarray, Array("int64", ("landmarks",), 0)]
    next_id: Annotated[np.ndarray, Array("int64", ())]


@dataclass(frozen=True, eq=False)
class MapArrays(LandmarkArrays):
    """With the columns of the `LabelField`, each keyframe's world_T_camera, and each landmark's colour.

    The last two may be empty.
    """

    bump_scales: Annotated[np.ndarray, Array("float64", (12,), 1e-9)]
    bump_centres: Annotated[np.ndarray, Array("float64", ("bumps", 12))]
    bump_steps: Annotated[np.ndarray, Array("float64", ("bumps", 6))]
    viewpoints: Annotated[np.ndarray, Array("float32", ("keyframes", 3, 4))] = field(
        default_factory=lambda: np.zeros((0, 3, 4), np.float32)
    )
    colours_rgb: Annotated[np.ndarray, Array("uint8", ("colours", 3))] = field(
        default_factory=lambda: np.zeros((0, 3), np.uint8)
    )

    def check(self) -> None:
        require(len(self.colours_rgb) in (0, len(self.ids)), "`colours_rgb` must have a row for each landmark, or none")
        require(len(self.ids) >= MIN_LANDMARKS, f"it has {len(self.ids)} landmarks, too few for any pose")
        require((np.diff(self.ids, append=self.next_id) > 0).all(), "`ids` must rise, and stay below `next_id`")
        require(np.allclose(np.linalg.norm(self.sights, axis=1), 1, atol=0.01), "`sights` must be unit vectors")
        require(self.axes_m.any(axis=2).all(), "`axes_m` holds a patch of no size")
        require(self.templates.any() and self.qualities.any(), "its patches are blank")


@dataclass(frozen=True, eq=False)
class PlaceArrays:
    """The place index. Each entry has a descriptor, its nearest word, the landmark that it is tied to, its place in
    that landmark's axes, and the number of times that it was seen."""

    words: Annotated[np.ndarray, Array("int16", ("entries",), 0, MAX_WORDS - 1)]
    descriptors: Annotated[np.ndarray, Array("int8", ("entries", DESCRIPTOR_SIZE))]
    landmark_ids: Annotated[np.ndarray, Array("int64", ("entries",), 0)]
    frames: Annotated[np.ndarray, Array("int16", ("entries", 3, 3))]
    counts: Annotated[np.ndarray, Array("int32", ("entries",), 1)]

    def check(self, landmarks: LandmarkArrays) -> None:
        require((np.diff(self.words) >= 0).all(), "`words` must be sorted")
        require(np.isin(self.landmark_ids, landmarks.ids).all(), "it names landmarks that map.npz lacks")
        require(self.frames[:, 1:].any(axis=2).all(), "`frames` holds a feature of no size")


@dataclass(frozen=True)
class PosenetSettings:
    """The side of the network's square input, and whether faint texture is lifted first."""

    input_px: Annotated[int, Number(16, MAX_INPUT_PX)]
    enhance: bool


@dataclass(frozen=True, eq=False)
class PosenetArrays:
    """The fields of the `Gate`, then the one covariance of every pose."""

    early_mean: Annotated[np.ndarray, Array("float32", ("early",))]
    early_basis: Annotated[np.ndarray, Array("float16", ("early", "early"))]
    late_mean: Annotated[np.ndarray, Array("float32", ("late",))]
    late_basis: Annotated[np.ndarray, Array("float16", ("late", "whitened"))]
    bank: Annotated[np.ndarray, Array("float16", ("frames", "whitened"), -1.01, 1.01)]
    weights: Annotated[np.ndarray, Array("float64", (4,), 1e-12)]
    threshold: Annotated[np.ndarray, Array("float64", ())]
    slack: Annotated[np.ndarray, Array("float64", (), 0.0)]
    covariance: Annotated[np.ndarray, Array("float64", (6, 6))]

    def check(self) -> None:
        require(self.bank.size, "`bank` is empty")
        symmetric = np.allclose(self.covariance, self.covariance.T, atol=1e-12)
        require(symmetric and np.linalg.eigvalsh(self.covariance)[0] > 1e-9, "`covariance` is not positive definite")


@dataclass(frozen=True, eq=False)
class MapModel:
    """`folder` is where it was read from, for messages. `trajectories` are written beside it, and never read back.

    The network describes the features of `places`. Models of version 1 and 2 have no places, and their network names
    regions of their own wall. A model that grew from one of those keeps that network as `inherited_onnx`.
    """

    card: ModelCard
    settings: MapSettings
    arrays: MapArrays
    network_onnx: bytes
    folder: Path = Path()
    trajectories: dict[str, Trajectory] = field(default_factory=dict)
    places: PlaceArrays | None = None
    inherited_onnx: bytes = b""

    @property
    def regions_onnx(self) -> bytes:
        """The network that names regions, if there is one."""
        return self.inherited_onnx if self.places else self.network_onnx


@dataclass(frozen=True, eq=False)
class PosenetModel:
    """`folder` is where it was read from, for messages."""

    card: ModelCard
    settings: PosenetSettings
    arrays: PosenetArrays
    network_onnx: bytes
    folder: Path = Path()


@dataclass(frozen=True, eq=False)
class FeatureOutputs:
    """The last fields of `Features`."""

    descriptors: Annotated[np.ndarray, Array("int8", ("blobs", DESCRIPTOR_SIZE))]
    directions: Annotated[np.ndarray, Array("float32", ("blobs", 2), -1.01, 1.01)]
    word_scores: Annotated[np.ndarray, Array("float32", ("blobs", "words"), -1.01, 1.01)]


@dataclass(frozen=True, eq=False)
class RegionOutputs:
    """For each cell of the image, the likeliest point of the wall and its runner-up."""

    points_m: Annotated[np.ndarray, Array("float32", (2, "cells", 3))]
    confidences: Annotated[np.ndarray, Array("float32", (2, "cells"), -0.01, 1.01)]


@dataclass(frozen=True, eq=False)
class PosenetOutputs:
    """The fields of a `Readout`."""

    positions_m: Annotated[np.ndarray, Array("float32", ("heads", 3))]
    rotations: Annotated[np.ndarray, Array("float32", ("heads", 3, 3), -1.01, 1.01)]
    logits: Annotated[np.ndarray, Array("float32", ("heads",))]
    early: Annotated[np.ndarray, Array("float32", ("early",))]
    late: Annotated[np.ndarray, Array("float32", ("late",))]
