"""A model: a folder with `model.json`, `network.onnx` and `map.npz`."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.core.estimate import Tolerances
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.resources import resource_path

FORMAT_VERSION = 1
METHODS = ("map", "posenet")
MAX_MODEL_BYTES = 250_000_000
REMEDY = "Copy the model again, or train a new one."


@dataclass(frozen=True, eq=False)
class ModelCard:
    """The content of `model.json`. `settings` holds the numbers that the method's solver needs."""

    method: str
    world_frame_id: str
    camera: CameraModel
    tolerances: Tolerances
    settings: dict[str, Any]
    training: dict[str, Any]
    validation: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Model:
    card: ModelCard
    network_onnx: bytes
    arrays: dict[str, np.ndarray]


def find_model(name: str | Path) -> Path:
    """The folder of that name if it holds a model, else the shipped model of that name."""
    for folder in (Path(name).expanduser(), resource_path("models") / name):
        if (folder / "model.json").is_file():
            return folder
    shipped = ", ".join(sorted(path.parent.name for path in resource_path("models").glob("*/model.json")))
    raise InputError(f"{name} has no model.json. Give a folder that `capsule-pose train` wrote, or one of: {shipped}.")


def read_card(name: str | Path) -> ModelCard:
    return _read_description(find_model(name))[0]


def read_model(name: str | Path) -> Model:
    folder = find_model(name)
    card, checksums = _read_description(folder)
    network_onnx = _checked(folder / "network.onnx", checksums).read_bytes()
    with zipfile.ZipFile(_checked(folder / "map.npz", checksums)) as archive:
        _refuse_large(folder / "map.npz", sum(member.file_size for member in archive.infolist()))
    with np.load(folder / "map.npz", allow_pickle=False) as arrays:
        return Model(card, network_onnx, dict(arrays))


def write_model(folder: Path, model: Model, overwrite: bool = False) -> None:
    with whole(folder, overwrite) as draft:
        draft.mkdir()
        (draft / "network.onnx").write_bytes(model.network_onnx)
        np.savez_compressed(draft / "map.npz", **model.arrays)  # type: ignore[arg-type]
        checksums = {path.name: zlib.crc32(path.read_bytes()) for path in sorted(draft.iterdir())}
        fields = {"format_version": FORMAT_VERSION, **asdict(model.card), "crc32": checksums}
        (draft / "model.json").write_text(json.dumps(fields, indent=2, allow_nan=False) + "\n")


def _read_description(folder: Path) -> tuple[ModelCard, dict[str, int]]:
    path = folder / "model.json"
    try:
        fields = json.loads(path.read_bytes())
        version, checksums = fields.pop("format_version"), dict(fields.pop("crc32"))
        if version != FORMAT_VERSION or fields["method"] not in METHODS:
            raise InputError(f"{path} is a version {version} `{fields['method']}` model. Upgrade capsule_pose_ros.")
        fields["camera"] = CameraModel(**{**fields["camera"], "distortion": tuple(fields["camera"]["distortion"])})
        fields["tolerances"] = Tolerances(**{name: float(value) for name, value in fields["tolerances"].items()})
        return ModelCard(**fields), checksums
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({type(error).__name__}: {error}). {REMEDY}") from error


def _checked(path: Path, checksums: dict[str, int]) -> Path:
    """A changed byte in a network or map would still load, and give wrong poses."""
    if not path.is_file():
        raise InputError(f"{path} is missing. {REMEDY}")
    _refuse_large(path, path.stat().st_size)
    if zlib.crc32(path.read_bytes()) != checksums.get(path.name):
        raise InputError(f"{path} is damaged: its checksum differs from the one in model.json. {REMEDY}")
    return path


def _refuse_large(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"{path} holds {size_bytes / 1e6:.0f} MB; the limit is {MAX_MODEL_BYTES // 10**6} MB. {REMEDY}"
        )
