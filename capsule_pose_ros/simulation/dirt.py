"""What lies between the lens and the wall: turbid fluid, drifting specks, bubbles, and smears on the dome."""

import cv2
import numpy as np
from scipy import ndimage

from capsule_pose_ros.core.pose import Pose
from capsule_pose_ros.runtime.kernel import kernel
from capsule_pose_ros.simulation.conditions import Conditions
from capsule_pose_ros.simulation.stomach import RINGS, SPOKES, Stomach

# Bile takes more blue than red, and what it scatters back is olive. Both are blue, green and red.
EXTINCTION_BGR = (1.35, 1.0, 1.1)
HAZE_BGR = (1.3, 2.2, 2.0)
SPECK_BGR = (0.4, 0.72, 0.85)
SMEAR_BGR = (0.55, 0.98, 0.9)
BUBBLES_PER_CLUSTER = 12
# The lens is sharp on the wall. Its aperture blurs what floats close to it.
APERTURE_M = 0.00012
DOME_M = 0.002


class Fluid:
    """Specks circle in eddies. Clusters of bubbles cling to the wall, and creep along it at up to 1 mm/s."""

    def __init__(self, stomach: Stomach, conditions: Conditions, seed: int) -> None:
        rng, specks = np.random.default_rng([seed, 5]), conditions.specks
        self._turbidity_per_m = conditions.turbidity_per_m
        girth_m = np.linalg.norm(stomach.wall_m - stomach.centres_m, axis=2).mean(axis=1)
        stations = rng.choice(stomach.ring_stations, specks, p=girth_m**2 / np.sum(girth_m**2))
        reach, angle = np.sqrt(rng.random(specks)), rng.uniform(0, 2 * np.pi, specks)
        self._homes_m = stomach.point_m(stations, reach * np.cos(angle), reach * np.sin(angle))
        self._rates, self._phases = rng.uniform(0.05, 0.6, (specks, 3)), rng.uniform(0, 2 * np.pi, (specks, 3))

        clusters = np.repeat(np.arange(conditions.bubbles), BUBBLES_PER_CLUSTER)
        cells = rng.uniform([0.08 * RINGS, 0], [0.92 * RINGS, SPOKES], (conditions.bubbles, 2))
        self._cells = cells[clusters] + rng.normal(0, 1.5, (len(clusters), 2))
        self._creeps = rng.uniform(-0.1, 0.1, (conditions.bubbles, 2))[clusters]
        radii_m = rng.uniform(0.00008, 0.0003, specks), 0.0002 * 5 ** rng.random(len(clusters)) ** 2
        self._radii_m = np.concatenate(radii_m)

    def draw(
        self,
        wall_m: np.ndarray,
        world_T_camera: Pose,
        time_s: float,
        pinhole: np.ndarray,
        hits: np.ndarray,
        radiance: np.ndarray,
    ) -> None:
        """Adds to the `hits` and the `radiance` of a view of `wall_m`."""
        rings, spokes = (self._cells + 8 * np.sin(self._creeps * time_s)).T
        cells = rings.clip(0, RINGS - 1), spokes % SPOKES
        bubbles_m = np.column_stack([ndimage.map_coordinates(wall_m[..., axis], cells, order=1) for axis in range(3)])
        specks_m = self._homes_m + 0.005 * np.sin(self._rates * time_s + self._phases)
        points_m = world_T_camera.inverse().apply(np.vstack([specks_m, bubbles_m]))
        _draw_particles(points_m, self._radii_m, len(specks_m), pinhole, hits, radiance)
        if self._turbidity_per_m:
            _veil(self._turbidity_per_m, pinhole, hits, radiance)


class Smears:
    """Films of mucus that stay in place in the picture. They blur and tint the wall, and glow in the light."""

    def __init__(self, width: int, height: int, count: int, seed: int) -> None:
        rng, cover = np.random.default_rng([seed, 6]), np.zeros((height, width), np.float32)
        self._blur_px = 0.025 * min(width, height)
        for _ in range(count):
            centre, axes = (
                rng.uniform(0.1, 0.9, 2) * (width, height),
                rng.uniform(0.1, [0.22, 0.42]) * min(width, height),
            )
            cv2.ellipse(cover, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), (rng.uniform(0.7, 1.0),), -1)
        self._cover = cv2.GaussianBlur(cover, (0, 0), self._blur_px / 2)

    def __call__(self, radiance: np.ndarray) -> np.ndarray:
        scattered = 0.85 * cv2.GaussianBlur(radiance, (0, 0), self._blur_px) + 0.15 * np.mean(cv2.mean(radiance)[:3])
        return cv2.blendLinear(radiance, (scattered * SMEAR_BGR).astype(np.float32), 1 - self._cover, self._cover)


@kernel
def _draw_particles(
    points_m: np.ndarray, radii_m: np.ndarray, specks: int, pinhole: np.ndarray, hits: np.ndarray, radiance: np.ndarray
) -> None:
    """The first `specks` are matt discs. The others are bubbles: clear, with a bright rim and the lamp's image."""
    fx, fy, cx, cy = pinhole
    for i in np.argsort(-points_m[:, 2]):
        x, y, z = points_m[i]
        if z < DOME_M:
            break
        u, v, radius_px, blur_px = fx * x / z + cx, fy * y / z + cy, fx * radii_m[i] / z, 0.5 + fx * APERTURE_M / z
        reach, lamp = radius_px + blur_px, 1 / (x * x + y * y + z * z) + 60.0
        for row in range(max(int(v - reach), 0), min(int(v + reach) + 2, hits.shape[0])):
            for column in range(max(int(u - reach), 0), min(int(u + reach) + 2, hits.shape[1])):
                apart_px = np.hypot(column - u, (row - v) * fx / fy)
                cover = min((reach - apart_px) / (2 * blur_px), 1.0, (radius_px / blur_px) ** 2)
                # A bubble's centre lies on the wall, and its near half stands out of it.
                if cover <= 0 or hits[row, column, 0] * (z - 2 * radii_m[i]) > 1:
                    continue
                across = min(apart_px / radius_px, 1.0)
                shine = 0.9 * across**6 + 4 * np.exp(-((apart_px / (0.25 * radius_px + 0.4)) ** 2))
                for channel in range(3):
                    behind = radiance[row, column, channel]
                    own = lamp * SPECK_BGR[channel] if i < specks else 0.7 * behind + lamp * shine
                    radiance[row, column, channel] = behind + cover * (own - behind)
                if cover > 0.5:
                    hits[row, column, 0] = 1 / z


@kernel
def _veil(turbidity_per_m: float, pinhole: np.ndarray, hits: np.ndarray, radiance: np.ndarray) -> None:
    """The light fades on its way to the wall and back. Most of the haze comes from the brightly lit fluid nearby."""
    fx, fy, cx, cy = pinhole
    for row in range(hits.shape[0]):
        for column in range(hits.shape[1]):
            slant = np.sqrt(1 + ((column - cx) / fx) ** 2 + ((row - cy) / fy) ** 2)
            range_m = slant / max(hits[row, column, 0], 1.0)
            haze = turbidity_per_m * range_m / (range_m + 0.015)
            for channel in range(3):
                left = np.exp(-2 * turbidity_per_m * EXTINCTION_BGR[channel] * range_m)
                radiance[row, column, channel] = radiance[row, column, channel] * left + haze * HAZE_BGR[channel]
