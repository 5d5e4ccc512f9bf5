"""Output that appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capsule_pose_ros.core.errors import InputError


def refuse_existing(path: Path, overwrite: bool = False) -> None:
    """An empty folder holds nothing to lose, so it counts as free."""
    if not overwrite and path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another name, or remove it first.")


@contextmanager
def whole(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yields a scratch path for the caller to create as a file or a folder, and moves it to `path` on success."""
    refuse_existing(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        draft = Path(scratch, "draft", path.resolve().name)
        draft.parent.mkdir()
        yield draft
        refuse_existing(path, overwrite)
        if path.is_dir():
            path.rename(Path(scratch, "replaced"))
        draft.replace(path)
