"""The pages' templates, and the filters with which they word things."""

from datetime import datetime, timezone
from functools import cache
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from edgegait import __version__
from edgegait.names import counted


class Tab(NamedTuple):
    name: str
    title: str


@cache
def load_templates(packages: tuple[str, ...], tabs: tuple[Tab, ...]) -> jinja2.Environment:
    """From the `templates` folder of each package."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"tabs": tabs, "version": __version__}
    templates.filters |= {
        "counted": counted,
        "sentence": sentence,
        "with_code": _with_code,
        "instant": _instant,
    }
    for name in templates.list_templates():  # now, so that no page is slow the first time
        templates.get_template(name)
    return templates


def sentence(text: str) -> str:
    """An error's text, which is made for a terminal, as a page shows it. A setting's key keeps its case."""
    first = text.partition(" ")[0]
    text = text[:1].upper() + text[1:] if first.isalpha() else text
    return text if text.endswith((".", "?")) else f"{text}."


def _with_code(text: str) -> Markup:
    """What stands between backticks becomes <code>, and all stays text."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % part if at % 2 else part for at, part in parts)


def _instant(time: str | float | datetime) -> str:
    if isinstance(time, float | int):
        time = datetime.fromtimestamp(time, timezone.utc)
    return time if isinstance(time, str) else time.astimezone().isoformat(timespec="milliseconds")
