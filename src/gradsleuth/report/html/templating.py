"""The templates, and the filters that keep the user's text as text."""

import functools
import re
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from gradsleuth.messages.phrases import count, figure, percent
from gradsleuth.report.diagnostic import remarks
from gradsleuth.report.html.listing import diff_rows, listings
from gradsleuth.report.text import printable

_FOLDER = "templates"


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(_FOLDER, name).read_text(encoding="utf-8"))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: str(asset(name))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "counted": count, "figure": figure, "percent": percent}
    environment.globals |= {f.__name__: f for f in (asset, diff_rows, listings, remarks)}
    return environment


def _visible(value: Any) -> Any:
    """Escaping stops markup, but not a direction mark that would reorder the line around it."""
    return printable(value) if type(value) is str else value


def _prose(text: str) -> Markup:
    """Messages quote code in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))
