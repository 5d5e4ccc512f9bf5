"""The one way in which this package compiles its per-pixel loops, and the cache that keeps them."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., object])

# Sums may be reordered, so that they vectorize; NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
# Another install or checkout may be using a cache of its own, so only one that has lain idle this long is removed.
MAX_IDLE_S = 30 * 24 * 3600


def _cache_folder() -> Path:
    """Numba misses a change to a kernel that another file's kernel calls, so each version of them has its own cache."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("*/*.py")))
    version = zlib.crc32(b"".join(source for source in sources if b"@kernel" in source))
    name = f"kernels-{version:08x}-numba-{numba.__version__}-numpy-{np.__version__}"
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "capsule_pose_ros", name).expanduser()


def _remove_idle_caches() -> None:
    """A process that outlives its cache keeps what it has loaded, and compiles the rest again."""
    for folder in CACHE_FOLDER.parent.glob("kernels-*-numba-*"):
        with suppress(OSError):
            if folder != CACHE_FOLDER and time.time() - folder.stat().st_mtime > MAX_IDLE_S:
                shutil.rmtree(folder)


CACHE_FOLDER = _cache_folder()
with suppress(OSError):
    _remove_idle_caches()


@dataclass(frozen=True)
class SharedCache:
    """One cache for every copy of these sources, so that what `make` compiled also serves colcon's install.

    Numba's own locators keep one for each path. It takes others through its setting CACHE_LOCATOR_CLASSES, but does
    not promise which methods it calls, so setup.py caps its version and a test uses this cache from two copies.
    """

    line: int
    # Numba reads this to warn of a kernel that it cannot cache.
    _py_file: str

    @classmethod
    def from_function(cls, function: Any, file: str) -> SharedCache | None:
        """None where the folder cannot be written. Numba then keeps the kernel beside its source."""
        locator = cls(function.__code__.co_firstlineno, file)
        try:
            locator.ensure_cache_path()
        except OSError:
            return None
        return locator

    def ensure_cache_path(self) -> None:
        """Also marks the cache as in use."""
        CACHE_FOLDER.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=CACHE_FOLDER).close()
        os.utime(CACHE_FOLDER)

    def get_cache_path(self) -> str:
        return str(CACHE_FOLDER)

    def get_source_stamp(self) -> str:
        return CACHE_FOLDER.name

    def get_disambiguator(self) -> str:
        return str(self.line)


def kernel(function: Function) -> Function:
    """Globals are compiled in as constants, so they must come from a file that has a kernel: see `_cache_folder`."""
    return _compiled(function, is_part=False)


def kernel_part(function: Function) -> Function:
    """A kernel that neither makes an array nor returns one, and that others call in their loops.

    It is compiled into its callers, and keeps no count of the references to its arrays. Those counts are atomic, and
    would take longer than most such functions do.
    """
    return _compiled(function, is_part=True)


def read_only(array: np.ndarray) -> np.ndarray:
    """For an array of the caller's, which may be strided or read-only: one compiled kernel then serves all kinds."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _compiled(function: Function, is_part: bool) -> Function:
    config: Any = numba.config
    options: dict[str, Any] = {"forceinline": is_part, "_nrt": not is_part, "fastmath": FAST_MATH}
    others, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, f"{__name__}.SharedCache,InTreeCacheLocator"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    finally:
        config.CACHE_LOCATOR_CLASSES = others
