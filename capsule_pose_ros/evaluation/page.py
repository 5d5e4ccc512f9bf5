"""A report as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Callable

import jinja2
from matplotlib.figure import Figure

WIDTH_IN = 10


def render_page(template: str, **values: object) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return pages.get_template(f"{template}.html.jinja").render(**values)


def figure_url(height_in: float, draw: Callable[..., None], *values: object) -> str:
    figure, png = Figure((WIDTH_IN, height_in), dpi=120, layout="constrained"), io.BytesIO()
    draw(figure, *values)
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    return data_url("png", png.getvalue())


def data_url(image_type: str, data: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(data).decode()}"
