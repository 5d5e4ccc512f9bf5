"""Starts a map from frames as they come: at once from a stereo pair, or once one camera has moved or turned."""

import numpy as np

from capsule_pose_ros.core.camera import CameraModel, RightCamera
from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.mapping.growing_map import GrowingMap, Shot
from capsule_pose_ros.mapping.growth_settings import START
from capsule_pose_ros.mapping.incremental import IncrementalMapper
from capsule_pose_ros.mapping.stereo import StereoMatcher
from capsule_pose_ros.mapping.two_view import TwoViewStart
from capsule_pose_ros.vision.view import pixel_grid, pixel_rays


class Starter:
    """A map from one camera puts the wall at a usual distance of `START.unscaled_depth`.

    For a camera that turns on the spot, the wall is guessed to be a dome, which takes its shape once there is parallax.
    """

    def __init__(self, view: CameraModel, right: RightCamera | None) -> None:
        self._view, self._right, self._stereo = view, right, right and StereoMatcher(view, right)
        self._tries: list[tuple[TwoViewStart, list[Shot]]] = []
        self._dome = unit(pixel_rays(view, pixel_grid(9, 9).reshape(-1, 2) / 8 * (view.width, view.height)))

    def reset(self) -> None:
        self._tries = []

    def from_pair(self, shot: Shot) -> IncrementalMapper | None:
        if not (self._stereo and self._right and shot.right is not None):
            return None
        wall_m = self._stereo.measure(shot.pyramid, shot.right).points_m
        return self._begun(shot, wall_m, True) if len(wall_m) >= START.min_tracks else None

    def extend(self, shot: Shot) -> tuple[IncrementalMapper, list[Shot]] | None:
        """Takes the next frame. Once a map has begun: its mapper, and the frames that followed its first."""
        for start, shots in self._tries:
            period_s = 1e-9 * (shot.stamp_ns - shots[-1].stamp_ns)
            # At rest, most frames show nothing new.
            shots[1:] = [*shots[1 :: 1 + (len(shots) > START.max_shots)], shot]
            wall_m, rate = start.extend(shot.pyramid), start.step_rad / max(period_s, 1e-9)
            if wall_m is not None or (start.turns_on_the_spot and np.linalg.norm(rate) < START.spot_turn_rad_s):
                self.reset()
                mapper = self._begun(shots[0], START.unscaled_depth * (self._dome if wall_m is None else wall_m), False)
                mapper.map.records["solid"], mapper.map.rates[0, 3:] = wall_m is not None, rate * (period_s > 0)
                return mapper, shots[1:]
        self._tries = [each for each in self._tries if each[0].is_alive][-START.rivals :]
        if not self._tries or self._tries[-1][0].is_ageing:
            self._tries.append((TwoViewStart(self._view, shot.pyramid), [shot]))
        return None

    def _begun(self, shot: Shot, wall_m: np.ndarray, is_metric: bool) -> IncrementalMapper:
        mapper = IncrementalMapper(
            GrowingMap(self._view, self._right.left_T_right if is_metric and self._right else None)
        )
        mapper.start(shot, wall_m)
        return mapper
