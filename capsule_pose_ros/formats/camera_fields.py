"""The named values of a calibration file, whichever tool wrote it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from capsule_pose_ros.core.errors import InputError
from capsule_pose_ros.formats.text import parse_yaml, read_text

FORMATS = (
    "These are read: ROS's YAML and ost.txt, `ros2 topic echo` of a CameraInfo, OpenCV's YAML and XML, JSON, Kalibr's "
    "YAML, COLMAP's cameras.txt, and lines such as `fx: 500`. Convert it, or run `capsule-pose calibrate camera`."
)
MAX_BYTES = 5_000_000
MAX_DEPTH = 6
# More than any matrix or lens model has.
MAX_NUMBERS = 32
# For each of COLMAP's lenses that ROS can express: ROS's model, and the parameters. `f` is both focal lengths.
_COLMAP_LENSES = {
    "SIMPLE_PINHOLE": ("plumb_bob", "f cx cy"),
    "PINHOLE": ("plumb_bob", "fx fy cx cy"),
    "SIMPLE_RADIAL": ("plumb_bob", "f cx cy k1"),
    "RADIAL": ("plumb_bob", "f cx cy k1 k2"),
    "OPENCV": ("plumb_bob", "fx fy cx cy k1 k2 p1 p2"),
    "FULL_OPENCV": ("rational_polynomial", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_RADIAL_FISHEYE": ("equidistant", "f cx cy k1"),
    "RADIAL_FISHEYE": ("equidistant", "f cx cy k1 k2"),
    "OPENCV_FISHEYE": ("equidistant", "fx fy cx cy k1 k2 k3 k4"),
}
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_COLMAP_LINE = re.compile(rf"^[ \t]*\d+[ \t]+([A-Z_]{{3,}})((?:[ \t]+{_NUMBER}){{5,}})[ \t]*$", re.MULTILINE)
# OpenCV's first line and tags, and the notice that `ros2 topic echo` prints among its messages.
_NOT_YAML = re.compile(r"^%YAML.*|!!opencv-\S+|^A message was lost!+(?:\s+total count[\w ]*: ?\d+)*", re.MULTILINE)
_OST_ENTRY = re.compile(
    rf"^(width|height|camera matrix|distortion|rectification|projection)((?:\s+{_NUMBER})+)", re.MULTILINE
)
_NAMED_VALUE = re.compile(r"^[ \t]*([A-Za-z][\w.]*)[ \t]*[:= \t][ \t]*([^\s#;]+)[ \t;]*(?:#.*)?$", re.MULTILINE)


class CameraFields:
    """Finds a value by its name at any depth. Names are in lower case, without blanks, underscores and dashes."""

    def __init__(self, path: Path, tree: Any) -> None:
        self.path = path
        self._entries = list(_entries(tree))

    def get(self, *names: str) -> Any:
        """The outermost value with one of the names, or None. A group of further names is not a value."""
        found = [entry for entry in self._entries if entry[1] in names and not _is_group(entry[2])]
        if not found:
            return None
        depth, name, value = min(found, key=lambda entry: (entry[0], names.index(entry[1])))
        if any(entry[:2] == (depth, name) and _leaves(entry[2]) != _leaves(value) for entry in found):
            raise InputError(f"{self.path} holds several cameras, with different `{name}`. Keep only this camera's.")
        return value

    def numbers(self, *names: str) -> np.ndarray | None:
        """As `get`, in one row."""
        if (value := self.get(*names)) is None:
            return None
        try:
            return np.array([float(re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", leaf)) for leaf in _leaves(value)])
        except ValueError as error:
            raise InputError(f"{self.path} has something other than numbers ({error}). Correct it.") from None

    def group(self, name: str) -> "CameraFields":
        """The values under that name alone."""
        return CameraFields(self.path, [value for _, key, value in self._entries if key == name])


def read_fields(path: Path) -> CameraFields:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a calibration. Check the path.")
    try:
        return CameraFields(path, _parse(read_text(path), path))
    except RecursionError:
        raise InputError(f"{path} is not a calibration: its brackets nest too deeply. {FORMATS}") from None
    except InputError as error:
        raise InputError(f"{error} {FORMATS}" if path.is_file() else str(error)) from None


def _parse(text: str, path: Path) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    if text.lstrip().startswith("{"):
        # YAML also takes JSON with a trailing comma, but no tabs.
        return parse_yaml(text.expandtabs(), path)
    if text.lstrip().startswith("<"):
        try:
            storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            return _node_value(storage.root())
        except (cv2.error, SystemError):
            raise InputError(f"{path} is not XML that OpenCV wrote.") from None
    if cameras := _COLMAP_LINE.findall(text):
        return [_colmap_camera(path, lens, values.split()) for lens, values in cameras]
    if re.search(r"^\[image\]", text, re.MULTILINE):
        return [{name: values.split()} for name, values in _OST_ENTRY.findall(text)]
    if re.search(r"^fx\b", text, re.MULTILINE | re.IGNORECASE) and not re.search(r"\[|^\s*- ", text, re.MULTILINE):
        return _named_values(text, path)
    # `topic echo` ends each message with three dashes.
    documents = re.split(r"^---[ \t]*$", _NOT_YAML.sub("", text), flags=re.MULTILINE)
    blank = re.compile(r"^\s*[^#\s]", re.MULTILINE)
    first = next((number for number, document in enumerate(documents) if blank.search(document)), 0)
    return parse_yaml("".join(documents[: first + 1]), path)


def _named_values(text: str, path: Path) -> list[dict[str, str]]:
    """Lines such as `fx: 500`, `fx = 500` or `fx 500`. A title is left out, but never a line with a coefficient."""
    if unread := re.search(r"^\s*((?:[kp]\d|skew)\b.*)", _NAMED_VALUE.sub("", text), re.MULTILINE | re.IGNORECASE):
        raise InputError(f"{path}: `{unread[1][:40]}` is not one name and one number.")
    return [{name: value.strip("'\",")} for name, value in _NAMED_VALUE.findall(text)]


def _colmap_camera(path: Path, lens: str, cells: list[str]) -> dict[str, object]:
    if lens not in _COLMAP_LENSES:
        raise InputError(f"{path} has COLMAP's lens {lens}, which is not one of {', '.join(_COLMAP_LENSES)}.")
    model, parameters = _COLMAP_LENSES[lens]
    names = ["width", "height", *parameters.split()]
    if len(cells) != len(names):
        raise InputError(f"{path} has {len(cells)} numbers for COLMAP's {lens}, which takes: {' '.join(names)}.")
    values = {name: float(cell.replace(",", ".")) for name, cell in zip(names, cells, strict=True)}
    # COLMAP puts the centre of the first pixel at (0.5, 0.5).
    centre = {name: values[name] - 0.5 for name in ("cx", "cy")}
    return {"fx": values.get("f"), "fy": values.get("f"), "k1": 0.0, "distortion_model": model, **values, **centre}


def _node_value(node: cv2.FileNode) -> Any:
    if node.isMap():
        return {key: _node_value(node.getNode(key)) for key in node.keys()}  # noqa: SIM118
    if node.isSeq():
        return [_node_value(node.at(index)) for index in range(node.size())]
    return node.string() if node.isString() else node.real()


def _entries(tree: Any) -> Iterator[tuple[int, str, Any]]:
    """The depth, name and value of every entry. `Camera.fx` counts as `fx`, and a matrix's `data` as the matrix."""
    level = [tree]
    for depth in range(MAX_DEPTH):
        inner = []
        for node in level:
            for key, value in node.items() if isinstance(node, dict) else ():
                value = value.get("data", value) if isinstance(value, dict) else value
                if value is not None:
                    yield depth, re.sub(r".*\.|[\s_-]", "", str(key)).lower(), value
                    inner.append(value)
            inner += node if isinstance(node, list) else []
        # YAML's aliases can name one node many times.
        level = list({id(node): node for node in inner if isinstance(node, dict | list)}.values())


def _is_group(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(each, dict) for each in value))


def _leaves(value: Any) -> list[str]:
    def walk(node: Any, depth: int) -> Iterator[str]:
        if isinstance(node, list) and depth < 3:
            for each in node[:MAX_NUMBERS]:
                yield from walk(each, depth + 1)
        else:
            yield type(node).__name__ if isinstance(node, dict | list) else str(node)

    return list(islice(walk(value, 0), MAX_NUMBERS))
