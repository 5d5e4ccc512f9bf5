"""The page's side panel: the frame with its matches, the state, the figures and the legend."""

from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
import numpy as np
import viser

from capsule_pose_ros.ros.view import palette
from capsule_pose_ros.ros.view.scene import MAGNIFICATION

WIDTH_PX = 330
PLOT_S = 20.0
PLOT_SIZE = np.array([300, 56])


@dataclass
class Figures:
    """What the panel says. A figure that is not known is None.

    `errors` and `bounds` have a row (age in seconds, metres, radians) a pose, oldest first.
    """

    state: str
    reason: str
    world_frame_id: str = ""
    is_unscaled: bool = False
    rate_hz: float | None = None
    processing_ms: float | None = None
    errors: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    bounds: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    seen_share: float | None = None
    landmarks: int | None = None
    has_truth: bool = False
    is_truth_fitted: bool = False
    magnification: int = MAGNIFICATION


class Panel:
    def __init__(self, server: viser.ViserServer) -> None:
        gui = server.gui
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False, brand_color=palette.ESTIMATE)
        gui.main_panel.dock_right()
        gui.main_panel.set_width(WIDTH_PX)
        self._image = gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg", jpeg_quality=88, visible=False)
        self._text = gui.add_html("")
        source = files(__package__).joinpath("panel.html.jinja").read_text(encoding="utf-8")
        self._template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)

    @property
    def html(self) -> str:
        return self._text.content

    def show_frame(self, image_bgr: np.ndarray) -> None:
        self._image.image, self._image.visible = image_bgr[..., ::-1], True

    def show(self, figures: Figures) -> None:
        errors, bounds = (rows[rows[:, 0] < PLOT_S] for rows in (figures.errors, figures.bounds))
        # An unscaled map's bounds are not in the truth's units, so the two cannot share an axis.
        plotted = {"error": errors, "bound": bounds[:0] if figures.is_unscaled and len(errors) else bounds}
        top_m = 1.1 * max(rows[:, 1].max(initial=1e-9) for rows in plotted.values())
        self._text.content = self._template.render(
            vars(figures),
            colours={name: f"rgb{rgb}" for name, rgb in vars(palette).items() if name.isupper()},
            error=_lately(errors),
            bound=_lately(bounds),
            paths={name: _path(rows, top_m) for name, rows in plotted.items()},
            top_mm=1e3 * top_m,
            plot_s=PLOT_S,
            plot_size=PLOT_SIZE,
        )


def _lately(rows: np.ndarray) -> list[float] | None:
    """The last second's median, in millimetres and degrees."""
    rows = rows[rows[:, 0] < 1.0]
    return (np.median(rows[:, 1:], axis=0) * (1e3, 180 / np.pi)).tolist() if len(rows) else None


def _path(rows: np.ndarray, top_m: float) -> str:
    """An SVG path of the largest value in each column of the plot, broken where there was no pose for a second."""
    width, height = PLOT_SIZE
    columns, which = np.unique(np.rint(width / 2 * (1 - rows[:, 0] / PLOT_S)) * 2, return_inverse=True)
    values_m = np.zeros(len(columns))
    np.maximum.at(values_m, which, rows[:, 1])
    moves = np.where(np.diff(columns, prepend=-np.inf) > width / PLOT_S, "M", "L")
    heights = height * (1 - values_m / top_m)
    return "".join(f"{move}{x:.0f} {y:.1f}" for move, x, y in zip(moves, columns, heights, strict=True))
