"""The page that `train` writes into a model's folder: where the model is strong, weak and absent."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from capsule_pose_ros.evaluation import wall_plots
from capsule_pose_ros.evaluation.page import figure_url, render_page
from capsule_pose_ros.evaluation.text import describe_region, length_unit
from capsule_pose_ros.formats.atomic import whole
from capsule_pose_ros.formats.model_parts import MapModel
from capsule_pose_ros.formats.world_frame import NOT_METRES, is_unscaled
from capsule_pose_ros.map.landmarks import Map
from capsule_pose_ros.vision.view import working_view
from capsule_pose_ros.wall.clearance import Clearance, open_area_m2
from capsule_pose_ros.wall.regions import MAX_REGIONS, Region, largest_regions
from capsule_pose_ros.wall.strength import Grade, grade_wall
from capsule_pose_ros.wall.surface import Surface, model_surface

# Okabe and Ito's green and yellow, and a grey.
COLOURS = {"strong": (0, 158, 115), "weak": (245, 200, 66), "absent": (125, 125, 135)}
# Grades change over several millimetres, so a mesh of half the usual fineness shows them.
STEP_SHARE = 1 / 16
GOOD_STRONG_SHARE = 0.9
ABSENT = "Nothing is mapped here. Point the camera this way, and move sideways in front of the wall."


def write_model_report(folder: Path, model: MapModel) -> list[str]:
    """Writes `report.html` into the folder, and returns its gist as lines to print."""
    surface, frame_id = model_surface(model, STEP_SHARE), model.card.world_frame_id
    page: dict[str, object] = {"verdict": "No wall", "tone": "bad"}
    gist = "The landmarks are too few to form a surface. Record a longer run, and move sideways."
    if len(surface):
        page, gist = _survey(model, surface)
    if not model.card.validation.get("localizes", True):
        page |= {"verdict": "The model does not localize its held-back frames", "tone": "bad"}
    scale_note = f"{NOT_METRES}." if is_unscaled(frame_id) else ""
    title, path = f"The model {folder.resolve().name}", folder / "report.html"
    text = render_page("model_report", title=title, grounds=gist, frame_id=frame_id, scale_note=scale_note, **page)
    with whole(path) as draft:
        draft.write_text(text, "utf-8", errors="replace")
    return [gist, f"{path} shows the wall, and what to record next."]


def _survey(model: MapModel, surface: Surface) -> tuple[dict[str, object], str]:
    """The page's values, and its gist."""
    grades = grade_wall(surface, Map.from_arrays(model.arrays).patches, working_view(model.card.camera))
    openings, strong, frame_id = Clearance(surface).openings, grades == Grade.STRONG, model.card.world_frame_id
    mapped_m2, strong_m2, open_m2 = surface.areas_m2.sum(), surface.areas_m2 @ strong, open_area_m2(surface, openings)
    size = "the" if is_unscaled(frame_id) else f"its {1e4 * mapped_m2:.0f} sq cm of"
    gist = (
        f"The model is strong on {strong_m2 / mapped_m2:.0%} of {size} mapped wall, and "
        f"{open_m2 / (open_m2 + mapped_m2):.0%} of the map's outline is open."
    )
    todo = _most_needed(surface, grades, openings)
    is_good = strong_m2 >= GOOD_STRONG_SHARE * (mapped_m2 + open_m2)
    return {
        "verdict": "Well mapped" if is_good else "Partly mapped",
        "tone": "good" if is_good else "",
        "picture": _picture(surface, strong, openings, [region for _, _, region in todo], length_unit(frame_id)),
        "advice": [
            (kind, *describe_region(region.area_m2, region.centre_m, mapped_m2, frame_id), advice)
            for kind, advice, region in todo
        ],
    }, gist


def _picture(surface: Surface, strong: np.ndarray, openings: Surface, regions: list[Region], unit: str) -> str:
    vertices_m = np.vstack([surface.vertices_m, openings.vertices_m])
    both = replace(surface, vertices_m=vertices_m, faces=np.vstack([surface.faces, openings.faces + len(surface)]))
    colours_rgb = np.array(list(COLOURS.values()))[np.append(~strong, np.full(len(openings), 2))]
    height_in = wall_plots.height_in(vertices_m)
    return figure_url(height_in, wall_plots.draw_marked_wall, both, colours_rgb, COLOURS, regions, unit)


def _most_needed(surface: Surface, grades: np.ndarray, openings: Surface) -> list[tuple[str, str, Region]]:
    """The largest absent and weak regions, each with its kind and advice."""
    todo = [("absent", ABSENT, region) for region in largest_regions(openings, np.ones(len(openings), bool))]
    for grade in list(Grade)[1:]:
        todo += [("weak", grade.value, region) for region in largest_regions(surface, grades == grade)]
    return sorted(todo, key=lambda each: -each[2].area_m2)[:MAX_REGIONS]
