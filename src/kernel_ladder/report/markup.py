"""Filling the HTML templates. Every value is escaped, so users' text stays text."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments.lexers import CudaLexer, PythonLexer, TOMLLexer
from pygments.token import Comment, Keyword, String

from kernel_ladder import __version__
from kernel_ladder.report.text import MISSING, duration, figure, first_few, listed, percent, sizes_text, span, times

LEXERS = {".py": PythonLexer, ".toml": TOMLLexer}
TOKEN_STYLES = ((Comment.Preproc, "keyword"), (Comment, "comment"), (Keyword, "keyword"), (String, "string"))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def page_script() -> Markup:
    return Markup((files("kernel_ladder.report") / "templates/report.js").read_text(encoding="utf-8"))


def sha256_base64(text: str) -> str:
    """As a Content-Security-Policy names the one script that may run."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def anchor(*place: str) -> str:
    """An id such as rung-gemm-naive. Other characters in a name are spelt as numbers, so no two places share one."""
    return "-".join(re.sub(r"\W", lambda found: f"~{ord(found[0]):x}~", part, flags=re.ASCII) for part in place)


def language_of(name: str) -> Any:
    return LEXERS.get(PurePosixPath(name).suffix, CudaLexer)  # CUDA's also reads C, C++ and OpenCL C.


@cache
def _style_of(token: Any) -> str:
    return next((style for family, style in TOKEN_STYLES if token in family), "")


@cache
def _highlighted(source: str, name: str) -> Markup:
    """Three classes only: Pygments' own formatter wraps every token, which makes a page several times larger."""
    tokens = language_of(name)().get_tokens_unprocessed(source)
    stretches = groupby(tokens, lambda token: _style_of(token[1]))
    texts = ((style, "".join(text for _, _, text in stretch)) for style, stretch in stretches)
    return Markup().join(
        Markup('<span class="{}">{}</span>').format(style, text) if style else text for style, text in texts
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
        duration,
        figure,
        first_few,
        listed,
        percent,
        sha256_base64,
        sizes_text,
        span,
        times,
    )
    environment.filters.update({function.__name__: function for function in filters}, highlighted=_highlighted)
    environment.globals.update(version=__version__, missing=MISSING, anchor=anchor)
    return environment
