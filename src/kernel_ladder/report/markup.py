"""Filling the HTML templates. Every value is escaped, so users' text stays text."""

from collections.abc import Callable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import CudaLexer, PythonLexer

from kernel_ladder import __version__
from kernel_ladder.report import units
from kernel_ladder.report.provenance import settings_text
from kernel_ladder.report.rows import by_device
from kernel_ladder.report.tables import speedup


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _highlighted(source: str, name: str) -> Markup:
    # CUDA's lexer also reads C and OpenCL C. The formatter escapes the source.
    lexer = PythonLexer() if name.endswith(".py") else CudaLexer()
    coloured = highlight(source, lexer, HtmlFormatter(nowrap=True))
    return Markup(coloured)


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
        units.listed,
        units.percent,
        units.span,
        units.times,
    )
    filters += (settings_text, speedup)
    environment.filters.update({function.__name__: function for function in filters}, highlighted=_highlighted)
    environment.globals.update(version=__version__, missing=units.MISSING, by_device=by_device)
    return environment
