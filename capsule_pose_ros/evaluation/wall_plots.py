"""Pictures of the wall. Each shows one half from inside, as if the other half were cut away."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch

from capsule_pose_ros.wall.raster import rasterize
from capsule_pose_ros.wall.regions import Region
from capsule_pose_ros.wall.surface import Surface

LONG_SIDE_PX = 560
PANEL_WIDTH_IN = 4.2


class Side(NamedTuple):
    """The world's axes that run across, up and into a picture, and which way along the last one it looks."""

    across: int
    up: int
    along: int
    sign: int


def sides(points_m: np.ndarray) -> list[Side]:
    """Both ways along the axis on which the points are thinnest, then both ways along the next."""
    thin, middle, long = np.argsort(np.ptp(points_m, axis=0) if len(points_m) else (2, 1, 0)).tolist()
    return [Side(long, up, along, sign) for up, along in ((middle, thin), (thin, middle)) for sign in (-1, 1)]


def label_axes(axes: Axes, side: Side, unit: str) -> None:
    axes.set(xlabel=f"{'xyz'[side.across]} ({unit})", ylabel=f"{'xyz'[side.up]} ({unit})", aspect="equal")


def draw_wall(axes: Axes, side: Side, surface: Surface, colours_rgb: np.ndarray, opacity: float = 1.0) -> None:
    """In millimetres, lit from the upper left so that folds show."""
    to_picture = np.eye(3)[list(side[:3])] * [[1], [-1], [side.sign]]
    places_mm = 1e3 * surface.vertices_m @ to_picture.T
    low_mm, size_mm = places_mm.min(axis=0), np.ptp(places_mm[:, :2], axis=0)
    pixel_mm = size_mm.max() / LONG_SIDE_PX
    width, height = (size_mm / pixel_mm + 1).astype(int)
    faces = surface.faces if np.linalg.det(to_picture) > 0 else np.ascontiguousarray(surface.faces[:, ::-1])
    shown = np.empty((height, width), np.int32)
    rasterize(((places_mm - low_mm) / pixel_mm).astype(np.float32), faces, np.empty(shown.shape, np.float32), shown)

    light = (surface.normals @ to_picture.T @ (-0.4, -0.4, -0.82)).clip(min=0)
    lit_rgb = (colours_rgb * (0.6 + 0.45 * light[:, None])).clip(max=255).astype(np.float32)
    image_rgb = np.where(shown[..., None] < 0, np.float32(255), lit_rgb[faces].mean(axis=1)[shown])
    image_rgb = 255 - opacity * (255 - cv2.blur(image_rgb, (3, 3)))
    left, top = low_mm[0], -low_mm[1]
    axes.imshow(image_rgb.astype(np.uint8), extent=(left, left + size_mm[0], top - size_mm[1], top))
    axes.use_sticky_edges = False
    axes.margins(0.03)


def draw_marked_wall(
    figure: FigureBase,
    surface: Surface,
    colours_rgb: np.ndarray,
    legend: dict[str, Sequence[float]],
    regions: list[Region],
    unit: str,
) -> None:
    """Four halves. Each region's number stands on the half that shows it best."""
    views, size_m = sides(surface.vertices_m), np.ptp(surface.vertices_m, axis=0)
    heights = [max(size_m[side.up], 0.2 * size_m.max()) for side in views[::2]]
    panels = figure.subplots(2, 2, height_ratios=heights).ravel()
    for axes, side in zip(panels, views, strict=True):
        draw_wall(axes, side, surface, colours_rgb)
        label_axes(axes, side, unit)
        axes.set_title(f"The wall towards {'+' if side.sign > 0 else '-'}{'xyz'[side.along]}", fontsize="medium")
    for number, region in enumerate(regions, 1):
        best = int(np.argmax([_prominence(surface, region, side) for side in views]))
        place_mm, box = 1e3 * region.centre_m[list(views[best][:2])], {"boxstyle": "circle", "fc": "white"}
        panels[best].annotate(
            str(number), place_mm, (14, 14), textcoords="offset points", bbox=box, arrowprops={"arrowstyle": "-"}
        )
    handles = [Patch(color=tuple(np.divide(rgb, 255)), label=name) for name, rgb in legend.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)


def _prominence(surface: Surface, region: Region, side: Side) -> float:
    """How squarely the region faces the viewer, less 1 if other wall that faces the viewer hides it."""
    offsets_m, reach_m = surface.vertices_m - region.centre_m, 2 * surface.step_m
    in_line = np.linalg.norm(offsets_m[:, list(side[:2])], axis=1) < reach_m
    in_front = side.sign * offsets_m[:, side.along] < -2 * reach_m
    is_hidden = (side.sign * surface.normals[in_line & in_front, side.along] < 0).any()
    return float(-side.sign * region.normal[side.along]) - bool(is_hidden)


def height_in(points_m: np.ndarray) -> float:
    """Of the figure for `draw_marked_wall`."""
    thin, middle, long = np.sort(np.ptp(points_m, axis=0))
    return float(1.9 + PANEL_WIDTH_IN * (max(thin, 0.2 * long) + max(middle, 0.2 * long)) / long)
