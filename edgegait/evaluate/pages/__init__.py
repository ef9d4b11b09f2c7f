"""Pages of HTML that need no other file and no network. This is all that imports matplotlib."""

import base64
import io

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, ACCENT, SECOND, FAINT = "#1c2430", "#0b63c5", "#c75b00", "#d9dee5"
DPI = 150  # sharp on a dense screen, where a page shows each plot at two thirds of its pixels

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def new_plot(width_in: float, height_in: float, rows: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((width_in, height_in), DPI, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharex=rows > 1).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def inline_plot(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": None})
    return inline(picture.getvalue(), "png")


def inline(picture: bytes, kind: str) -> str:
    """An image file as an address."""
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
