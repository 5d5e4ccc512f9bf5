"""Simulated runs for the benchmarks, rendered once."""

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capsule_pose_ros.formats.run import Run, read_run


def simulate_runs(folder: Path, seeds: Iterable[int], frames: int, rate_hz: float, *options: str) -> list[Run]:
    """A magnet-steered run for each seed, or what `options` for `capsule-pose simulate` make of it."""

    def simulate(seed: int) -> Run:
        arguments = ["--seed", str(seed), "--frames", str(frames), "--rate", f"{rate_hz:g}", *options]
        out = folder / "_".join(argument.lstrip("-") for argument in arguments)
        if not out.exists():
            command = [sys.executable, "-m", "capsule_pose_ros", "simulate", str(out), *arguments]
            subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "OMP_NUM_THREADS": "1"})
        return read_run(out)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(simulate, seeds))
