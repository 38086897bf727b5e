"""Reading a record's sources: their tokens, and how they differ from another variant's."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, TypeVar

from pygments.lexers import CudaLexer, PythonLexer, TOMLLexer

Kind = TypeVar("Kind")
LEXERS = {".py": PythonLexer, ".toml": TOMLLexer}
# A difference of more lines than this, that also keeps less than this share of the file, teaches nothing.
LONG_DIFFERENCE, KEPT_SHARE = 250, 0.25


@dataclass(frozen=True)
class Difference:
    file: str
    change: str  # such as `new` or `+12 −3 lines`
    lines: list[str]  # of a unified diff


def stretches(source: str, name: str, kind_of: Callable[[Any], Kind]) -> Iterator[tuple[Kind, str]]:
    """The source, cut where the kind of its tokens changes. The pieces add up to it exactly."""
    lexer = _language(name)()
    start = 0
    # A comment on the last line is one only with its line's end.
    for kind, tokens in groupby(lexer.get_tokens_unprocessed(source + "\n"), lambda token: kind_of(token[1])):
        end = start + sum(len(text) for _, _, text in tokens)
        yield kind, source[start:end]
        start = end


def differences(below: Mapping[str, str], own: Mapping[str, str]) -> list[Difference]:
    """Files pair up by name, then by stem, as kernel.c with kernel.cu. Those that are the same are left out.

    Each side's first file is its main source, so these pair up under any names, if they are in one language.
    """
    left = {name: text for name, text in below.items() if name not in own}
    found = []
    for place, (name, text) in enumerate(own.items()):
        alike = [other for other in left if _language(other) == _language(name)]
        same_stem = [other for other in alike if PurePosixPath(other).stem == PurePosixPath(name).stem]
        main = [other for other in alike if not place and other == next(iter(below))]
        match = name if name in below else next(iter(same_stem or main), None)
        if match is None:
            found.append(Difference(name, "new", []))
        elif text != (before := left.pop(match, below[match])):
            found.append(_difference(name, before.splitlines(), text.splitlines()))
    return found + [Difference(name, "no longer used", []) for name in left]


def _language(name: str) -> Any:
    return LEXERS.get(PurePosixPath(name).suffix, CudaLexer)  # CUDA's also reads C, C++ and OpenCL C.


def _difference(name: str, before: list[str], after: list[str]) -> Difference:
    lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    if len(lines) > LONG_DIFFERENCE and len(after) - added < KEPT_SHARE * len(after):
        return Difference(name, "written anew", [])
    return Difference(name, f"+{added} −{removed} lines", lines)
