"""Spreads long work over the cores, and shows its progress ."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from capsule_pose_ros.formats.progress import progress

MAX_THREADS = 8

Result = TypeVar("Result")


def in_parallel(function: Callable[[int], Result], count: int, label: str) -> list[Result]:
    """`function` of each index. The kernels, OpenCV and ONNX release the interpreter's lock, so threads suffice."""
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_THREADS))
    try:
        return list(progress(pool.map(function, range(count)), label, count))
    finally:
        pool.shutdown(cancel_futures=True)
