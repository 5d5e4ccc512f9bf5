"""Training examples for the feature network: one spot of a simulated stomach, as two different cameras see it."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.simulation.renderer import Renderer, rasterize
from capsule_pose_ros.simulation.stomach import Anatomy, Stomach
from capsule_pose_ros.vision.features import find_blobs
from capsule_pose_ros.vision.pyramid import build_pyramid


@dataclass(frozen=True)
class ExampleSettings:
    # The tests, the demo and the benchmarks use stomachs with lower numbers.
    first_variant: int = 10_000
    # In each stomach, so many spots are each looked at from so many places.
    spots: int = 14
    views: int = 6
    scales: tuple[float, ...] = (1.0, 1.41, 2.0, 2.83, 4.0)
    cell_px: int = 9
    # Two blobs are one spot if they lie within this share of their radius, and differ by no more in size and in view.
    max_offset: float = 0.16
    max_size_ratio: float = 1.28
    max_view_change_rad: float = np.radians(50.0)
    # Fine blobs are far more, and would crowd out the coarse ones.
    pairs_per_scale: int = 5000


EXAMPLES = ExampleSettings()


class Pairs(NamedTuple):
    """int8 `rings` (n, 2, rings, spokes). An angle in the first is that angle plus `turns_rad` in the second."""

    rings: np.ndarray
    turns_rad: np.ndarray


def stomach_pairs(number: int) -> Pairs:
    """From a stomach with a shape, a texture, a contrast and a lens of its own."""
    random = np.random.default_rng(number)
    stomach = Stomach(Anatomy(EXAMPLES.first_variant + number, contrast=float(np.exp(random.uniform(-0.3, 0.8)))))
    _repaint(stomach.texture, random)
    focal_px = random.uniform(95, 190)
    view = CameraModel(240, 240, focal_px, focal_px, 119.5, 119.5)
    renderer, found = Renderer(stomach, view), []
    for _ in range(EXAMPLES.spots):
        station, angle = random.uniform(0.05, 0.95), random.uniform(0, 2 * np.pi)
        spot_m = stomach.point_m(*np.array([station, np.cos(angle), np.sin(angle)]))
        for _ in range(EXAMPLES.views):
            found.append(_blobs_seen(renderer, _looking_at(stomach, station, spot_m, random), random))
    return _paired(*map(np.concatenate, zip(*found, strict=True)), random=random)


def _repaint(texture: np.ndarray, random: np.random.Generator) -> None:
    """Other walls have fewer vessels, coarser or finer mottling, spots, and a mosaic of furrows."""
    side = len(texture)
    for channel in range(2):
        paint = texture[..., channel] * np.float32(random.uniform(0.5, 1.2))
        for shape in (lambda n: n, lambda n: 3 * (n - 1).clip(min=0), lambda n: 2 * np.exp(-12 * n * n)):
            if random.random() < 0.5:
                cells = int(side / np.exp(random.uniform(1.3, 3.6)))
                noise = cv2.resize(random.standard_normal((cells, cells), np.float32), (side, side), None, 0, 0, 2)
                paint += shape(noise) * np.float32(random.normal(0, (7, 22)[channel]))
        texture[..., channel] = paint.clip(-40 if channel == 0 else -127, 127)


def _looking_at(stomach: Stomach, station: float, spot_m: np.ndarray, random: np.random.Generator) -> Pose:
    """From anywhere nearby between the middle and the wall, at any roll, and not quite straight."""
    reach, angle = 0.8 * np.sqrt(random.random()), random.uniform(0, 2 * np.pi)
    along = np.clip(station + random.normal(0, 0.08), 0.1, 0.9)
    eye_m = stomach.point_m(*np.array([along, reach * np.cos(angle), reach * np.sin(angle)]))
    aim = Rotation.align_vectors([spot_m - eye_m], [(0, 0, 1)])[0]
    turn = Rotation.from_euler("ZXY", [random.uniform(0, 2 * np.pi), *random.normal(0, 0.25, 2)])
    return Pose((aim * turn).as_matrix(), eye_m)


def _blobs_seen(renderer: Renderer, pose: Pose, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each blob's point, ray and axes in the world, its scale's number, and its rings."""
    view, sweep = renderer.camera, Pose.from_rotvec(np.zeros(3), random.normal(0, 0.012 * random.random(), 3))
    image = renderer.render(pose, random.uniform(0, 100), sweep)
    image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.3 + random.exponential(0.3))
    grain = cv2.GaussianBlur(random.standard_normal(image.shape[:2], np.float32), (0, 0), random.uniform(0.3, 0.9))
    image += (grain * (random.exponential(0.8) / grain.std()))[..., None]
    for _ in range(random.poisson(6) * (random.random() < 0.3)):
        centre, shade = random.integers(0, view.width, 2).tolist(), image.mean((0, 1)) * random.uniform(0.6, 1.5)
        cv2.circle(image, centre, int(random.integers(1, 4)), shade.tolist(), -1)
    pyramid = build_pyramid(image.clip(0, 255).astype(np.uint8))
    scaled = [find_blobs(view, pyramid, [scale], EXAMPLES.cell_px) for scale in EXAMPLES.scales]
    rays, axes, rings = map(np.concatenate, zip(*scaled, strict=True))

    hits, pinhole = np.empty(image.shape, np.float32), np.array([view.fx, view.fy, view.cx, view.cy])
    rasterize(renderer.stomach.wall_m, np.ascontiguousarray(pose.rotation), pose.position_m, pinhole, hits)
    x, y = view.project(rays).round().astype(int).T
    distances_m = 1 / hits[y, x, 0].clip(min=1) / rays[:, 2]
    numbers = np.arange(len(scaled)).repeat([len(blobs.rays) for blobs in scaled])
    axes_m = axes @ pose.rotation.T * distances_m[:, None, None]
    return pose.apply(rays * distances_m[:, None]), rays @ pose.rotation.T, axes_m, numbers, rings.astype(np.int8)


def _paired(
    points_m: np.ndarray,
    rays: np.ndarray,
    axes_m: np.ndarray,
    scales: np.ndarray,
    rings: np.ndarray,
    random: np.random.Generator,
) -> Pairs:
    radii_m = np.linalg.norm(axes_m[:, 0], axis=1)
    others = KDTree(points_m).query(points_m, 12)[1]
    a, b = np.arange(len(others)).repeat(others.shape[1]), others.ravel()
    cosines = (rays[a] * rays[b]).sum(axis=1)
    same = np.linalg.norm(points_m[a] - points_m[b], axis=1) < EXAMPLES.max_offset * radii_m[a]
    same &= np.abs(np.log(radii_m[a] / radii_m[b])) < np.log(EXAMPLES.max_size_ratio)
    same &= (a < b) & (cosines > np.cos(EXAMPLES.max_view_change_rad))
    rows, coarser = random.permutation(np.flatnonzero(same)), np.maximum(scales[a], scales[b])
    rows = np.concatenate([rows[coarser[rows] == n][: EXAMPLES.pairs_per_scale] for n in range(len(EXAMPLES.scales))])
    a, b = a[rows], b[rows]
    # The first's first spoke, carried along the shortest turn from one ray to the other.
    spokes, halfway = axes_m[a, 0], unit(rays[a] + rays[b])
    carried = spokes - 2 * (spokes * halfway).sum(axis=1, keepdims=True) * halfway
    along, across = np.einsum("nij,nj->in", axes_m[b], carried)
    return Pairs(np.stack([rings[a], rings[b]], axis=1), np.arctan2(across, along).astype(np.float32))
