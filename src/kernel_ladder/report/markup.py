"""Filling the HTML templates. Every value is escaped, so users' text stays text."""

from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments.lexers import CudaLexer, PythonLexer
from pygments.token import Comment, Keyword, String

from kernel_ladder import __version__
from kernel_ladder.report import units
from kernel_ladder.report.provenance import settings_text
from kernel_ladder.report.rows import by_device
from kernel_ladder.report.tables import speedup

STYLES = ((Comment.Preproc, "keyword"), (Comment, "comment"), (Keyword, "keyword"), (String, "string"))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@cache
def _highlighted(source: str, name: str) -> Markup:
    """Three classes only: Pygments' own formatter wraps every token, which makes a page several times larger."""

    def style_of(token: tuple[Any, str]) -> str:
        return next((style for family, style in STYLES if token[0] in family), "")

    lexer = PythonLexer() if name.endswith(".py") else CudaLexer()  # CUDA's also reads C and OpenCL C.
    stretches = (
        (style, "".join(text for _, text in tokens)) for style, tokens in groupby(lexer.get_tokens(source), style_of)
    )
    return Markup().join(
        Markup('<span class="{}">{}</span>').format(style, text) if style else text for style, text in stretches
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
        units.listed,
        units.percent,
        units.span,
        units.times,
    )
    filters += (settings_text, speedup)
    environment.filters.update({function.__name__: function for function in filters}, highlighted=_highlighted)
    environment.globals.update(version=__version__, missing=units.MISSING, by_device=by_device)
    return environment
