"""Filling the HTML templates. Every value is escaped, so users' text stays text."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments.token import Comment, Keyword, String

from kernel_ladder import __version__
from kernel_ladder.report import findings, provenance, suites, tables, units
from kernel_ladder.report.sources import stretches

STYLES = ((Comment.Preproc, "keyword"), (Comment, "comment"), (Keyword, "keyword"), (String, "string"))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def anchor(*place: str) -> str:
    """An id such as rung-gemm-naive. Other characters in a name are spelt as numbers, so no two places share one."""
    return "-".join(re.sub(r"\W", lambda found: f"~{ord(found[0]):x}~", part, flags=re.ASCII) for part in place)


@cache
def _style_of(token: Any) -> str:
    return next((style for family, style in STYLES if token in family), "")


@cache
def _highlighted(source: str, name: str) -> Markup:
    """Three classes only: Pygments' own formatter wraps every token, which makes a page several times larger."""
    return Markup().join(
        Markup('<span class="{}">{}</span>').format(style, text) if style else text
        for style, text in stretches(source, name, _style_of)
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kernel_ladder.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: tuple[Callable[..., str], ...] = (
        units.duration,
        units.figure,
        units.first_few,
        units.listed,
        units.percent,
        units.sizes_text,
        units.span,
        units.times,
    )
    environment.filters.update({function.__name__: function for function in filters}, highlighted=_highlighted)
    environment.globals.update(version=__version__, missing=units.MISSING, anchor=anchor)
    environment.globals.update(findings=findings, provenance=provenance, suites=suites, tables=tables)
    return environment
