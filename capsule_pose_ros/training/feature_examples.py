"""Training examples for the feature network: one spot of a simulated stomach, as two different cameras see it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from capsule_pose_ros.core.camera import CameraModel
from capsule_pose_ros.core.pose import Pose, unit
from capsule_pose_ros.formats.model_parts import SPOKES
from capsule_pose_ros.simulation.anatomy import Anatomy
from capsule_pose_ros.simulation.conditions import DIRTY, IDEAL, SENSOR
from capsule_pose_ros.simulation.renderer import Eye, Renderer
from capsule_pose_ros.simulation.stomach import Stomach
from capsule_pose_ros.simulation.true_wall import TrueWall
from capsule_pose_ros.vision.features import Look, find_blobs
from capsule_pose_ros.vision.pyramid import build_pyramid


@dataclass(frozen=True)
class ExampleSettings:
    # The tests, the demo and the benchmarks use stomachs with lower numbers.
    first_variant: int = 10_000
    # In each stomach, so many spots are each looked at from so many places.
    spots: int = 10
    views: int = 12
    # With an ideal sensor, a real one, and a real one in dirty fluid.
    condition_shares: tuple[float, ...] = (0.45, 0.25, 0.3)
    looks: tuple[Look, ...] = (Look(1.0, 120), Look(1.41, 160), Look(2.0, 120), Look(2.83, 60))
    # Two blobs are one spot if they lie within this share of their radius, and differ by no more in size and in view.
    max_offset: float = 0.14
    max_size_ratio: float = 1.25
    max_view_change_rad: float = np.radians(55.0)
    # Where their rings correlate less, the spot is lost in noise, or the blobs met by chance.
    min_correlation: float = 0.25


EXAMPLES = ExampleSettings()


class Pairs(NamedTuple):
    """int8 `rings` (n, 2, rings, spokes). An angle in the first is that angle plus `turns_rad` in the second."""

    rings: np.ndarray
    turns_rad: np.ndarray


def stomach_pairs(number: int) -> Pairs:
    """From a stomach with a shape, a texture, a contrast and a lens of its own."""
    random = np.random.default_rng(number)
    anatomy = Anatomy.varied(EXAMPLES.first_variant + number)
    stomach = Stomach(replace(anatomy, contrast=anatomy.contrast * np.exp(random.uniform(-0.3, 0.5))))
    _repaint(stomach.texture, random)
    focal_px = random.uniform(95, 190)
    view = CameraModel(240, 240, focal_px, focal_px, 119.5, 119.5)
    renderers = [Renderer(stomach, view, eye=Eye(each, number)) for each in (IDEAL, SENSOR, SENSOR | DIRTY)]
    wall, found = TrueWall(stomach), []
    for _ in range(EXAMPLES.spots):
        station, angle = random.uniform(0.05, 0.95), random.uniform(0, 2 * np.pi)
        spot_m = stomach.point_m(*np.array([station, np.cos(angle), np.sin(angle)]))
        for kind in random.choice(len(renderers), EXAMPLES.views, p=EXAMPLES.condition_shares):
            found.append(_blobs_seen(renderers[kind], wall, _looking_at(stomach, station, spot_m, random), random))
    return _paired(*map(np.concatenate, zip(*found, strict=True)))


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
    reach, angle = 0.85 * np.sqrt(random.random()), random.uniform(0, 2 * np.pi)
    along = np.clip(station + random.normal(0, 0.08), 0.1, 0.9)
    eye_m = stomach.point_m(*np.array([along, reach * np.cos(angle), reach * np.sin(angle)]))
    aim = Rotation.align_vectors([spot_m - eye_m], [(0, 0, 1)])[0]
    turn = Rotation.from_euler("ZXY", [random.uniform(0, 2 * np.pi), *random.normal(0, 0.25, 2)])
    return Pose((aim * turn).as_matrix(), eye_m)


def _blobs_seen(renderer: Renderer, wall: TrueWall, pose: Pose, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each blob's point, ray and axes in the world, and its rings."""
    view, sweep = renderer.camera, Pose.from_rotvec(np.zeros(3), random.normal(0, 0.012 * random.random(), 3))
    image = renderer.render(pose, random.uniform(0, 100), sweep)
    image = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.3 + random.exponential(0.3))
    grain = cv2.GaussianBlur(random.standard_normal(image.shape[:2], np.float32), (0, 0), random.uniform(0.3, 0.9))
    image += (grain * (random.exponential(0.8) / grain.std()))[..., None]
    pyramid = build_pyramid(image.clip(0, 255).astype(np.uint8))
    rays, axes, rings = find_blobs(view, pyramid, EXAMPLES.looks)
    x, y = view.project(rays).round().astype(int).T
    distances_m = np.nan_to_num(wall.depth_m(view, pose)[y, x]).clip(1e-3, 1) / rays[:, 2]
    axes_m = axes @ pose.rotation.T * distances_m[:, None, None]
    return pose.apply(rays * distances_m[:, None]), rays @ pose.rotation.T, axes_m, rings.astype(np.int8)


def _paired(points_m: np.ndarray, rays: np.ndarray, axes_m: np.ndarray, rings: np.ndarray) -> Pairs:
    radii_m = np.linalg.norm(axes_m[:, 0], axis=1)
    others = KDTree(points_m).query(points_m, 12)[1]
    a, b = np.arange(len(others)).repeat(others.shape[1]), others.ravel()
    cosines = (rays[a] * rays[b]).sum(axis=1)
    same = np.linalg.norm(points_m[a] - points_m[b], axis=1) < EXAMPLES.max_offset * radii_m[a]
    same &= np.abs(np.log(radii_m[a] / radii_m[b])) < np.log(EXAMPLES.max_size_ratio)
    same &= (a < b) & (cosines > np.cos(EXAMPLES.max_view_change_rad))
    a, b = a[same], b[same]
    # The first's first spoke, carried along the shortest turn from one ray to the other.
    spokes, halfway = axes_m[a, 0], unit(rays[a] + rays[b])
    carried = spokes - 2 * (spokes * halfway).sum(axis=1, keepdims=True) * halfway
    along, across = np.einsum("nij,nj->in", axes_m[b], carried)
    pairs = Pairs(np.stack([rings[a], rings[b]], axis=1), np.arctan2(across, along).astype(np.float32))
    alike = _correlations(pairs) > EXAMPLES.min_correlation
    return Pairs(pairs.rings[alike], pairs.turns_rad[alike])


def _correlations(pairs: Pairs) -> np.ndarray:
    """Without each ring's mean, in which all blobs are alike."""
    first, second = (pairs.rings - pairs.rings.mean(axis=3, keepdims=True, dtype=np.float32)).swapaxes(0, 1)
    spokes = (np.arange(SPOKES) + np.rint(pairs.turns_rad * SPOKES / (2 * np.pi)).astype(int)[:, None]) % SPOKES
    second = np.take_along_axis(second, spokes[:, None], axis=2)
    return (unit(first.reshape(len(first), -1)) * unit(second.reshape(len(first), -1))).sum(axis=1)
