"""Text and YAML files."""

from pathlib import Path
from typing import Any

import yaml

from capsule_pose_ros.core.errors import InputError

MAX_TEXT_BYTES = 1_000_000_000


def read_text(path: Path) -> str:
    """The file's content, with every kind of line end as a newline."""
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'is missing'}. Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file. Export less.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Check the path, or save the file as UTF-8.")
    return text


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    try:
        fields = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place} is not valid YAML ({getattr(error, 'problem', error)}). Correct it.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path} holds no `name: value` lines. Check that it is the right file.")
    return fields
