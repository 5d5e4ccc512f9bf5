"""The stomach's shape: a closed, J-shaped tube with folds, lying flat in a Z-up world."""

from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from capsule_pose_ros.core.pose import unit
from capsule_pose_ros.simulation.anatomy import Anatomy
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
WAVE_LENGTH_M = 0.07
WAVE_PERIODS_S = np.array([3.1, 4.3, 5.9])
BREATH_S = 4.0


class Stomach:
    """The wall is a grid of (RINGS, SPOKES + 1) vertices whose last spoke repeats the first."""

    def __init__(self, anatomy: Anatomy | None = None) -> None:
        self.anatomy = anatomy or Anatomy()
        rng = self._rng(0)
        outline_mm = OUTLINE_MM + rng.normal(0, [4, 4, 4, 1.5], OUTLINE_MM.shape) * (self.anatomy.variant != 0)
        outline_mm *= self.anatomy.proportions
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
        up_m = np.cross(forward, side) * radius_m * self.anatomy.roundness
        self._sections_m = np.hstack([outline_m[:, :3], side * radius_m, up_m])

    def point_m(self, station: np.ndarray, sideways: np.ndarray, upwards: np.ndarray) -> np.ndarray:
        """`station` runs from 0 to 1 along the stomach; the smooth wall is where the other two have a norm of 1."""
        section = _resample(station, np.linspace(0, 1, STATIONS), self._sections_m)
        return section[..., :3] + sideways[..., None] * section[..., 3:6] + upwards[..., None] * section[..., 6:]

    @cached_property
    def ring_stations(self) -> np.ndarray:
        """(RINGS,). The rings are evenly spaced on the wall, so their stations crowd at its ends."""
        stations = np.linspace(0, 1, STATIONS)
        radius_m = np.linalg.norm(self._sections_m[:, 3:6], axis=1)
        meridian_m = _arc_length(np.column_stack([stations * self.length_m, radius_m]))
        return np.interp(np.linspace(0, meridian_m[-1], RINGS), meridian_m, stations)

    @cached_property
    def centres_m(self) -> np.ndarray:
        """(RINGS, 1, 3): the middle of each ring."""
        return self.point_m(self.ring_stations[:, None], np.zeros(1), np.zeros(1))

    @cached_property
    def wall_m(self) -> np.ndarray:
        stations, rings = np.linspace(0, 1, STATIONS), self.ring_stations[:, None]
        radius_m = np.linalg.norm(self._sections_m[:, 3:6], axis=1)
        angle = np.linspace(0, 2 * np.pi, SPOKES + 1)[None]
        smooth_m = self.point_m(rings, np.cos(angle), np.sin(angle))

        noise, size = SolidNoise(self._rng(1)), self.anatomy.size
        girth = np.interp(rings, stations, radius_m) / radius_m.max()
        phase = self.anatomy.folds * angle / 2 + 0.9 * noise.draw(smooth_m, 0.035 * size)
        phase += 0.2 * noise.draw(smooth_m, 0.011 * size)
        presence = np.clip(0.5 + 0.45 * noise.draw(smooth_m, 0.028 * size), 0, 1.2)
        folds_m = self.anatomy.fold_height_m * presence * np.exp(-((np.sin(phase) / 0.5) ** 2))
        bulges_m = 0.0013 * noise.draw(smooth_m, 0.04 * size) + 0.00012 * noise.draw(smooth_m, 0.008 * size)
        return smooth_m + inward_normals(smooth_m) * (size * girth * (folds_m + bulges_m))[..., None]

    @cached_property
    def normals(self) -> np.ndarray:
        return inward_normals(self.wall_m)

    @cached_property
    def texture(self) -> np.ndarray:
        return paint_mucosa(self.wall_m / self.anatomy.size, self.anatomy.vessel_trees, self._rng(2))

    def wall_at_m(self, time_s: float) -> np.ndarray:
        return self.moved_m(self.wall_m, self.ring_stations[:, None], np.array(time_s))

    def moved_m(self, points_m: np.ndarray, stations: np.ndarray, times_s: np.ndarray) -> np.ndarray:
        """Where points (..., 3) of the resting wall have gone. Their `stations` and `times_s` broadcast to (...)."""
        anatomy, moved_m = self.anatomy, self.squeezed_m(points_m, stations, times_s)
        if anatomy.deformation_m:
            # One wave for each world axis travels through the wall.
            phases = (2 * np.pi / WAVE_LENGTH_M * points_m @ self._wave_directions.T).astype(np.float32)
            phases -= (2 * np.pi * (times_s[..., None] / WAVE_PERIODS_S % 1)).astype(np.float32)
            moved_m = moved_m + anatomy.deformation_m * np.sin(phases)
        if anatomy.breathing_m:
            # The diaphragm rests between breaths. It pushes along -y, and the wall gives way sideways.
            breath_m = anatomy.breathing_m * np.sin(np.pi * times_s / BREATH_S) ** 4
            lowest_m, highest_m = self._height_range_m
            height = (points_m[..., 1] - lowest_m) / (highest_m - lowest_m)
            bulge = 0.3 * np.sin(np.pi * height) * points_m[..., 2] / (0.03 * anatomy.size)
            moved_m = moved_m + np.stack([np.zeros_like(height), -breath_m * height, breath_m * bulge], axis=-1)
        return moved_m

    def squeezed_m(self, points_m: np.ndarray, stations: np.ndarray, times_s: np.ndarray) -> np.ndarray:
        """As `moved_m`, for peristalsis alone, which also moves what floats inside."""
        if not self.anatomy.peristalsis:
            return points_m
        contraction = self.anatomy.peristalsis.contraction(stations * self.length_m, times_s)
        return points_m + contraction[..., None] * (self.point_m(stations, np.zeros(1), np.zeros(1)) - points_m)

    def clearance_m(self, position_m: np.ndarray) -> float:
        """The distance to the resting wall; negative outside the stomach."""
        offsets_m = position_m - self.wall_m.reshape(-1, 3)
        nearest = np.einsum("ni,ni->n", offsets_m, offsets_m).argmin()
        inward = offsets_m[nearest] @ self.normals.reshape(-1, 3)[nearest]
        return float(np.copysign(np.linalg.norm(offsets_m[nearest]), inward))

    @cached_property
    def _wave_directions(self) -> np.ndarray:
        return unit(self._rng(3).standard_normal((3, 3)))

    @cached_property
    def _height_range_m(self) -> tuple[float, float]:
        return self.wall_m[..., 1].min(), self.wall_m[..., 1].max()

    def _rng(self, part: int) -> np.random.Generator:
        return np.random.default_rng([self.anatomy.variant, part])


def _arc_length(points: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def _resample(at: np.ndarray, knots: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(at, knots, column) for column in rows.T], axis=-1)


def inward_normals(grid_m: np.ndarray) -> np.ndarray:
    around = np.roll(grid_m[:, :-1], -1, axis=1) - np.roll(grid_m[:, :-1], 1, axis=1)
    normals = unit(np.cross(np.gradient(grid_m[:, :-1], axis=0), around))
    # The end rings are single points.
    normals[[0, -1]] = unit(normals[[1, -2]].mean(axis=1, keepdims=True))
    return np.concatenate([normals, normals[:, :1]], axis=1)
