"""The stomach's shape: a closed, J-shaped tube with folds, lying flat in a Z-up world."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.simulation.mucosa import paint_mucosa
from capsule_pose_ros.simulation.noise import SolidNoise

# x, y, z and radius in millimetres, from the top of the fundus through body and antrum to the pylorus.
OUTLINE_MM = np.array(
    [
        [-30, 96, -8, 29],
        [-41, 58, -5, 33],
        [-46, 18, 0, 33],
        [-36, -24, 4, 31],
        [-2, -51, 6, 26],
        [38, -47, 4, 21],
        [63, -20, -1, 17],
        [70, 10, -6, 13],
    ],
    float,
)
RINGS = SPOKES = 256
STATIONS = 1024
FOLDS = 17
FOLD_HEIGHT_M = 0.0024
WAVE_LENGTH_M = 0.07
WAVE_PERIODS_S = np.array([3.1, 4.3, 5.9])


@dataclass(frozen=True)
class Anatomy:
    """`variant` picks shape and texture; `size` and `contrast` scale them; the wall sways by up to `deformation_m`."""

    variant: int = 0
    size: float = 1.0
    contrast: float = 1.0
    deformation_m: float = 0.0


class Stomach:
    """The wall is a grid of (RINGS, SPOKES + 1) vertices whose last spoke repeats the first."""

    def __init__(self, anatomy: Anatomy | None = None) -> None:
        self.anatomy = anatomy or Anatomy()
        rng = self._rng(0)
        outline_mm = OUTLINE_MM + rng.normal(0, [4, 4, 4, 1.5], OUTLINE_MM.shape) * (self.anatomy.variant != 0)
        knots = np.linspace(0, 1, len(outline_mm))
        stations = np.linspace(0, 1, STATIONS)
        outline_m = _resample(stations, knots, outline_mm * 1e-3 * self.anatomy.size)
        outline_m = gaussian_filter1d(outline_m, STATIONS / 16, axis=0, mode="nearest")
        length_m = _arc_length(outline_m[:, :3])
        outline_m = _resample(stations * length_m[-1], length_m, outline_m)
        self.length_m = float(length_m[-1])
        forward = unit(np.gradient(outline_m[:, :3], axis=0))
        side = unit(np.cross([0.0, 0.0, 1.0], forward))
        from_end_m = np.stack([stations, 1 - stations]) * self.length_m
        domes = np.sqrt(1 - np.clip(1 - from_end_m / outline_m[[0, -1], 3:], 0, 1) ** 2).prod(axis=0)
        radius_m = outline_m[:, 3:] * domes[:, None]
        # Each station's centre, and the two half-axes of its slightly flattened cross-section.
        self._sections_m = np.hstack([outline_m[:, :3], side * radius_m, np.cross(forward, side) * radius_m * 0.88])

    def point_m(self, station: np.ndarray, sideways: np.ndarray, upwards: np.ndarray) -> np.ndarray:
        """`station` runs from 0 to 1 along the stomach; the smooth wall is where the other two have a norm of 1."""
        section = _resample(station, np.linspace(0, 1, STATIONS), self._sections_m)
        return section[..., :3] + sideways[..., None] * section[..., 3:6] + upwards[..., None] * section[..., 6:]

    @cached_property
    def wall_m(self) -> np.ndarray:
        stations = np.linspace(0, 1, STATIONS)
        radius_m = np.linalg.norm(self._sections_m[:, 3:6], axis=1)
        meridian_m = _arc_length(np.column_stack([stations * self.length_m, radius_m]))
        rings = np.interp(np.linspace(0, meridian_m[-1], RINGS), meridian_m, stations)[:, None]
        angle = np.linspace(0, 2 * np.pi, SPOKES + 1)[None]
        smooth_m = self.point_m(rings, np.cos(angle), np.sin(angle))

        noise, size = SolidNoise(self._rng(1)), self.anatomy.size
        girth = np.interp(rings, stations, radius_m) / radius_m.max()
        phase = FOLDS * angle / 2 + 0.9 * noise.draw(smooth_m, 0.035 * size) + 0.2 * noise.draw(smooth_m, 0.011 * size)
        presence = np.clip(0.5 + 0.45 * noise.draw(smooth_m, 0.028 * size), 0, 1.2)
        folds_m = FOLD_HEIGHT_M * presence * np.exp(-((np.sin(phase) / 0.5) ** 2))
        bulges_m = 0.0013 * noise.draw(smooth_m, 0.04 * size) + 0.00012 * noise.draw(smooth_m, 0.008 * size)
        return smooth_m + _inward_normals(smooth_m) * (size * girth * (folds_m + bulges_m))[..., None]

    @cached_property
    def normals(self) -> np.ndarray:
        return _inward_normals(self.wall_m)

    @cached_property
    def texture(self) -> np.ndarray:
        return paint_mucosa(self.wall_m / self.anatomy.size, self._rng(2))

    def wall_at_m(self, time_s: float) -> np.ndarray:
        """The wall while one wave for each world axis travels through it."""
        if not self.anatomy.deformation_m:
            return self.wall_m
        phases = self._wave_phases - (2 * np.pi * (time_s / WAVE_PERIODS_S % 1)).astype(np.float32)
        return self.wall_m + self.anatomy.deformation_m * np.sin(phases)

    def clearance_m(self, position_m: np.ndarray) -> float:
        """The distance to the resting wall; negative outside the stomach."""
        offsets_m = position_m - self.wall_m.reshape(-1, 3)
        nearest = np.einsum("ni,ni->n", offsets_m, offsets_m).argmin()
        inward = offsets_m[nearest] @ self.normals.reshape(-1, 3)[nearest]
        return float(np.copysign(np.linalg.norm(offsets_m[nearest]), inward))

    @cached_property
    def _wave_phases(self) -> np.ndarray:
        directions = unit(self._rng(3).standard_normal((3, 3)))
        return (2 * np.pi / WAVE_LENGTH_M * self.wall_m @ directions.T).astype(np.float32)

    def _rng(self, part: int) -> np.random.Generator:
        return np.random.default_rng([self.anatomy.variant, part])


def _arc_length(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def _resample(at: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(at, knots, column) for column in rows.T], axis=-1)


def _inward_normals(grid_m: np.ndarray) -> np.ndarray:
    around = np.roll(grid_m[:, :-1], -1, axis=1) - np.roll(grid_m[:, :-1], 1, axis=1)
    normals = unit(np.cross(np.gradient(grid_m[:, :-1], axis=0), around))
    # The end rings are single points.
    normals[[0, -1]] = unit(normals[[1, -2]].mean(axis=1, keepdims=True))
    return np.concatenate([normals, normals[:, :1]], axis=1)
