"""Reports are single HTML files, with their plots inside."""

import base64
import io
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure


def as_svg(figure: Figure) -> bytes:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "counterpoint"}):
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return image.getvalue()


_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("counterpoint.tuning", "templates"), autoescape=True)
_TEMPLATES.filters["data_url"] = lambda figure: "data:image/svg+xml;base64," + base64.b64encode(as_svg(figure)).decode()


def write_page(path: Path, template: str, **values: object) -> None:
    path.write_text(_TEMPLATES.get_template(template).render(values), encoding="utf-8")
