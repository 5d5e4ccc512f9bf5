"""A model: a folder with `model.json`, `network.onnx`, `map.npz` and any `places.npz`. One that reads is fit to run."""

import json
import zlib
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.camera_yaml import checked_camera, format_camera
from capsule_pose_ros.formats.model_parts import (
    MAX_INPUT_PX,
    MAX_WORDS,
    RINGS,
    SPOKES,
    FeatureOutputs,
    MapArrays,
    MapModel,
    MapSettings,
    ModelCard,
    PlaceArrays,
    PosenetArrays,
    PosenetModel,
    PosenetOutputs,
    PosenetSettings,
    RegionOutputs,
)
from capsule_pose_ros.formats.schema import Number, checked, read_arrays, refusing, require
from capsule_pose_ros.formats.tum import format_tum
from capsule_pose_ros.runtime.network import open_network
from capsule_pose_ros.runtime.resources import resource_path

# Version 2 gave the landmarks ids, and the camera a skew. Version 3 added the place index and the gate's slack.
FORMAT_VERSION = 3
METHODS: dict[str, tuple[Any, Any, Any]] = {
    "map": (MapModel, MapSettings, MapArrays),
    "posenet": (PosenetModel, PosenetSettings, PosenetArrays),
}
MAX_MODEL_BYTES = 250_000_000
# A network of regions names one point of the wall for each square of this many pixels.
CELL_AREA_PX = 16 * 16
REFINED_CAMERA = "camera.yaml"
REMEDY = "Copy the model again, or train a new one."

Model = MapModel | PosenetModel


@dataclass(frozen=True)
class _Description:
    """The top level of `model.json`."""

    format_version: int
    method: str
    world_frame_id: str
    camera: dict
    tolerances: dict
    settings: dict
    training: dict
    validation: dict
    crc32: dict
    refined_cameras: list


@dataclass(frozen=True)
class _Tolerances:
    position_m: Annotated[float, Number(1e-9, 100.0)]
    rotation_rad: Annotated[float, Number(1e-9, 4 * np.pi)]


@dataclass(frozen=True)
class _Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion_model: str
    distortion: list
    name: str
    skew: float
    readout_s: Annotated[float, Number(-1.0, 1.0)]


def find_model(name: str | Path) -> Path:
    """The folder of that name if it holds a model, else the shipped model of that name."""
    for folder in (Path(name).expanduser(), resource_path("models") / name):
        if (folder / "model.json").is_file():
            return folder
    shipped = ", ".join(sorted(path.parent.name for path in resource_path("models").glob("*/model.json")))
    raise InputError(f"{name} has no model.json. Give a folder that `capsule-pose train` wrote, or one of: {shipped}.")


def read_card(name: str | Path) -> ModelCard:
    return _read_description(find_model(name) / "model.json")[0]


def read_model(name: str | Path) -> Model:
    folder = find_model(name)
    card, description = _read_description(folder / "model.json")
    model_type, settings_type, arrays_type = METHODS[card.method]
    with refusing(folder / "model.json", REMEDY):
        settings = checked(settings_type, description.settings)
    with refusing(folder / "map.npz", REMEDY):
        stored = read_arrays(_intact(folder / "map.npz", description), MAX_MODEL_BYTES)
        if description.format_version == 1:
            count = len(stored.get("points_m", ()))
            stored |= {"ids": np.arange(count), "next_id": np.array(count)}
        if description.format_version < 3:
            stored |= {each.name: each.default_factory() for each in fields(MapArrays)[-2:]}  # type: ignore
            stored |= {"slack": np.array(0.0)}
        arrays = checked(arrays_type, stored)
        arrays.check()
    model = model_type(card, settings, arrays, _read_network(folder / "network.onnx", description), folder)
    if isinstance(model, MapModel) and "places.npz" in description.crc32:
        with refusing(folder / "places.npz", REMEDY):
            places = checked(PlaceArrays, read_arrays(_intact(folder / "places.npz", description), MAX_MODEL_BYTES))
            places.check(arrays)
        inherited = _read_network(folder / "regions.onnx", description) if "regions.onnx" in description.crc32 else b""
        model = replace(model, places=places, inherited_onnx=inherited)
    check_network(model)
    return model


def write_model(folder: Path, model: Model, overwrite: bool = False) -> None:
    with whole(folder, overwrite) as draft:
        draft.mkdir()
        (draft / "network.onnx").write_bytes(model.network_onnx)
        np.savez_compressed(draft / "map.npz", **vars(model.arrays))
        if isinstance(model, MapModel) and model.places:
            np.savez_compressed(draft / "places.npz", **vars(model.places))
            if model.inherited_onnx:
                (draft / "regions.onnx").write_bytes(model.inherited_onnx)
        checksums = {path.name: zlib.crc32(path.read_bytes()) for path in sorted(draft.iterdir())}
        if refined := model.card.refined_cameras.get(model.card.camera):
            (draft / REFINED_CAMERA).write_text(format_camera(refined))
        for name, trajectory in getattr(model, "trajectories", {}).items():
            (draft / "trajectories").mkdir(exist_ok=True)
            (draft / "trajectories" / f"{name}.txt").write_text(format_tum(trajectory))
        parts = asdict(replace(model.card, refined_cameras={})) | {
            "settings": asdict(model.settings),
            "crc32": checksums,
        }
        lenses = model.card.refined_cameras.items()
        parts["refined_cameras"] = [{"given": asdict(given), "refined": asdict(refined)} for given, refined in lenses]
        text = json.dumps({"format_version": FORMAT_VERSION, **parts}, indent=2, allow_nan=False)
        (draft / "model.json").write_text(text + "\n")


def check_network(model: Model) -> None:
    """Runs each network once, and holds it against the rest of the model."""
    with refusing(model.folder / "network.onnx", REMEDY):
        if isinstance(model, PosenetModel):
            side_px, sizes = model.settings.input_px, {"early": len(model.arrays.early_mean)}
            outputs = _trial_run(model.network_onnx, (1, 3, side_px, side_px))[1]
            _checked_outputs(PosenetOutputs, outputs, sizes | {"late": len(model.arrays.late_mean), "heads": 3})
            return
        if model.places:
            outputs = _trial_run(model.network_onnx, ("count", RINGS, SPOKES))[1]
            words = _checked_outputs(FeatureOutputs, outputs, {"blobs": 1}).word_scores.shape[1]
            require(model.places.words.max(initial=0) < words <= MAX_WORDS, "its words are not those of places.npz")
    if model.regions_onnx or not model.places:
        check_regions(model)


def check_regions(model: MapModel, seen: CameraModel | None = None) -> None:
    """`seen` is the view that the network of regions will be given."""
    with refusing(model.folder / ("regions.onnx" if model.places else "network.onnx"), REMEDY):
        pixels, outputs = _trial_run(model.regions_onnx, (1, 2, *((seen.height, seen.width) if seen else ())))
        named_m = _checked_outputs(RegionOutputs, outputs, {"cells": pixels // CELL_AREA_PX}).points_m[0]
        low_m, high_m = model.arrays.points_m.min(axis=0), model.arrays.points_m.max(axis=0)
        outside_m = np.linalg.norm(named_m - named_m.clip(low_m, high_m), axis=1)
        require(np.median(outside_m) < 2 * model.settings.depth_m, "the places that it names lie outside map.npz")


def _read_description(path: Path) -> tuple[ModelCard, _Description]:
    with refusing(path, REMEDY):
        require(path.stat().st_size <= MAX_MODEL_BYTES, f"it is over {MAX_MODEL_BYTES // 10**6} MB")
        stored = dict(json.loads(path.read_bytes()))
        version, method = stored.get("format_version", 1), stored.get("method", "map")
        if version not in range(1, FORMAT_VERSION + 1) or method not in METHODS:
            raise InputError(f"{path} is a version {version} `{method}` model. Upgrade capsule_pose_ros.")
        found = checked(_Description, {"refined_cameras": []} | stored)
        require(found.world_frame_id.strip(), "`world_frame_id` is empty")
        tolerances = Tolerances(**vars(checked(_Tolerances, found.tolerances)))
        camera, pairs = _camera(path, found.camera), map(dict, found.refined_cameras)
        refined = {_camera(path, pair.get("given", {})): _camera(path, pair.get("refined", {})) for pair in pairs}
    card = ModelCard(found.method, found.world_frame_id, camera, tolerances, found.training, found.validation, refined)
    return card, found


def _camera(path: Path, stored: dict) -> CameraModel:
    lens = checked(_Camera, {"skew": 0.0, "readout_s": 0.0} | stored)
    matrix = CameraModel(**vars(lens)).matrix
    camera = checked_camera(path, lens.width, lens.height, matrix, lens.distortion_model, lens.distortion, lens.name)
    return replace(camera, readout_s=lens.readout_s)


def _read_network(path: Path, description: _Description) -> bytes:
    with refusing(path, REMEDY):
        return _intact(path, description).read_bytes()


def _intact(path: Path, description: _Description) -> Path:
    """A changed byte in a network or map would still load, and give wrong poses."""
    if not path.is_file():
        raise InputError(f"{path} is missing. {REMEDY}")
    require(path.stat().st_size <= MAX_MODEL_BYTES, f"it is over {MAX_MODEL_BYTES // 10**6} MB")
    matches = zlib.crc32(path.read_bytes()) == description.crc32.get(path.name)
    require(matches, "its checksum differs from the one in model.json")
    return path


def _trial_run(network_onnx: bytes, first_sizes: tuple[int | str, ...]) -> tuple[int, list[np.ndarray]]:
    """The number of pixels that the network takes, and its outputs for noise. A size that is a name may vary."""
    try:
        session = open_network(network_onnx, 1)
        shape = tuple(session.get_inputs()[0].shape)
        wanted = (*first_sizes, *(min(side, MAX_INPUT_PX) for side in shape[len(first_sizes) :]))
        require(shape == wanted, f"it takes images of the shape {shape}, but model.json calls for {wanted}")
        image = np.random.default_rng(0).standard_normal([1, *shape[1:]], np.float32)
        return image[0, 0].size, session.run(None, {"image": image})
    # onnxruntime's errors have no base class of their own.
    except Exception as error:
        raise ValueError(" ".join(str(error).split())) from error


def _checked_outputs(kind: Any, outputs: list[np.ndarray], sizes: dict[str, int]) -> Any:
    names = [field.name for field in fields(kind)]
    require(len(outputs) == len(names), f"it has {len(outputs)} outputs, not {len(names)}")
    return checked(kind, dict(zip(names, outputs, strict=True)), sizes)
