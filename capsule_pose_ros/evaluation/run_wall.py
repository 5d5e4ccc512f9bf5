"""The wall around one run: what it has looked at, and how near it came."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.frame import Frame
from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.evaluation.prediction import Prediction
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.localization.localizer import Localizer
from capsule_pose_ros.wall.clearance import Clearance, open_area_m2
from capsule_pose_ros.wall.coverage import Coverage
from capsule_pose_ros.wall.regions import Region, largest_regions
from capsule_pose_ros.wall.surface import Surface, build_surface, model_surface

# A pixel that is never brighter than this lies in a black border.
BORDER_LEVEL = 20


class Border:
    """Learns from the frames that pass through `watch` which pixels ever show something."""

    def __init__(self, camera: CameraModel) -> None:
        self._brightest = np.zeros((camera.height, camera.width, 3), np.uint8)

    def watch(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            yield frame
            np.maximum(self._brightest, frame.image_bgr, out=self._brightest)

    @property
    def picture(self) -> np.ndarray:
        return self._brightest.max(axis=2) > BORDER_LEVEL


@dataclass(frozen=True, eq=False)
class RunWall:
    """`seen` has a row for each vertex. `shares_seen` and `clearances_m` have one for each frame; NaN is unknown."""

    surface: Surface
    seen: np.ndarray
    open_m2: float
    shares_seen: np.ndarray
    clearances_m: np.ndarray

    @cached_property
    def missed(self) -> list[Region]:
        return largest_regions(self.surface, ~self.seen)

    def moved(self, new_T_map: Pose, scale: float) -> RunWall:
        old = self.surface
        vertices_m = new_T_map.apply(scale * old.vertices_m)
        surface = replace(old, vertices_m=vertices_m, step_m=scale * old.step_m, depth_m=scale * old.depth_m)
        return replace(self, surface=surface, open_m2=scale**2 * self.open_m2, clearances_m=scale * self.clearances_m)

    def summary(self) -> dict[str, Any]:
        known_m = self.clearances_m[np.isfinite(self.clearances_m)]
        return {
            "share_seen": float(self.shares_seen[-1]),
            "mapped_m2": float(self.surface.areas_m2.sum()),
            "open_m2": self.open_m2,
            "missed": [{"area_m2": each.area_m2, "centre_m": each.centre_m.tolist()} for each in self.missed],
            "least_clearance_m": float(known_m.min()) if len(known_m) else None,
        }


def survey_run(localizer: Localizer, prediction: Prediction, picture: np.ndarray) -> RunWall | None:
    """By the published poses alone, on the map as it was at the end. None if there is no wall in their frame."""
    grown = localizer.current_map() if localizer.explores else None
    if grown and grown.world_frame_id == prediction.world_frame_id:
        surface = build_surface(grown.patches, grown.depth_m)
    elif isinstance(localizer.model, MapModel):
        surface = model_surface(localizer.model)
    else:
        return None
    if not len(surface):
        return None
    coverage, clearance = Coverage(surface, localizer.camera, picture), Clearance(surface)
    shares, clearances_m = np.zeros(len(prediction.posed)), np.full(len(prediction.posed), np.nan)
    poses = prediction.poses
    rotations = poses.rotations.as_matrix() if len(poses) else []
    for frame, pose in zip(np.flatnonzero(prediction.posed), map(Pose, rotations, poses.positions_m), strict=True):
        coverage.add(pose)
        shares[frame], clearances_m[frame] = coverage.share, clearance.at(pose)
    open_m2 = open_area_m2(surface, clearance.openings)
    return RunWall(surface, coverage.seen, open_m2, np.maximum.accumulate(shares), clearances_m)
