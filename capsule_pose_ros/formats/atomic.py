"""Output that appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capsule_pose_ros.core.errors import InputError


def check_output(path: Path, overwrite: bool = False, remedy: str = "remove it first") -> None:
    """Call it before long work. An empty folder or file holds nothing to lose, so it counts as free."""
    if not overwrite and path.exists() and (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        raise InputError(f"{path} already exists. Choose another name, or {remedy}.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Give the name of a file or folder to create.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write to. Choose another.")


@contextmanager
def whole(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yields a scratch path for the caller to create as a file or a folder, and moves it to `path` on success."""
    check_output(path, overwrite)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft = Path(scratch, "draft", path.name)
        draft.parent.mkdir()
        yield draft
        check_output(path, overwrite)
        if path.exists() and (path.is_dir() or draft.is_dir()):
            path.rename(Path(scratch, "replaced"))
        draft.replace(path)
