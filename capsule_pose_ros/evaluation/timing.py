"""The localizer's latency, as a whole and stage by stage."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import cv2
import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.formats.model import Model
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.localization.map_solver import MapSolver
from capsule_pose_ros.tracking.alignment import FROM_NEARBY
from capsule_pose_ros.tracking.search import Search

FRAMES = 300
# Between live frames the caches cool and the clock slows, which a tight loop hides.
LIVE_PERIOD_S = 1 / 44

Item = TypeVar("Item")


def timing_table(model: Model, camera: CameraModel, frames: list[Frame]) -> Iterator[str]:
    localizer = Localizer(model, camera)
    yield f"{'':24}{'median':>8}{'p99':>8}{'most':>8}  ms"
    yield _row("tracked", localizer.localize, frames)
    yield _row("tracked, at camera rate", localizer.localize, frames, LIVE_PERIOD_S)
    yield _row("each frame alone", Localizer(model, camera, single_frame=True).localize, frames)
    mirrored = (Frame(frame.stamp_ns, cv2.flip(frame.image_bgr, 1)) for frame in frames)
    yield _row("lost (mirrored frames)", localizer.localize, mirrored)
    fixes = [localizer.localize(frame).fix for frame in frames]
    if isinstance(solver := localizer.solver, MapSolver) and any(fixes):
        pyramids = [solver.prepare(frame.image_bgr) for frame in frames]
        starts = [(t, fix.world_T_camera.inverse()) for t, fix in zip(pyramids, fixes, strict=True) if fix]
        yield _row("stage: build pyramid", solver.prepare, (frame.image_bgr for frame in frames))
        yield _row("stage: recognize", solver.recognizer.recognize, pyramids)
        yield _row("stage: align", lambda start: Search(solver.aligner, start[0]).align(start[1], FROM_NEARBY), starts)
    yield f"{sum(fix is not None for fix in fixes) / len(frames):.0%} of the tracked frames had a pose."


def _row(name: str, function: Callable[[Item], object], items: Iterable[Item], pause_s: float = 0.0) -> str:
    times_s = []
    for item in items:
        time.sleep(pause_s)
        start_s = time.perf_counter()
        function(item)
        times_s.append(time.perf_counter() - start_s)
    return f"{name:24}" + "".join(f"{1e3 * value:8.2f}" for value in np.percentile(times_s, (50, 99, 100)))
