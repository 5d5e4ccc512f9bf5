"""The one way in which this package compiles its per-pixel loops."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def _cache_folder() -> Path:
    """Numba misses a change to a kernel that another file's kernel calls, so each version of them has its own cache."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("*/*.py")))
    version = zlib.crc32(b"".join(source for source in sources if b"@kernel" in source))
    return Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "capsule_pose_ros", f"kernels-{version:08x}").expanduser()


CACHE_FOLDER = _cache_folder()


def kernel(function: Function) -> Function:
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)  # type: ignore[attr-defined]
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=FAST_MATH)(function))
    finally:
        numba.config.CACHE_DIR = others  # type: ignore[attr-defined]
