"""Finding code that is the same apart from spacing and comments."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kernel_ladder.files import content_key
from kernel_ladder.report.text import first_few
from kernel_ladder.variant.spec import INCLUDE, MANIFEST, VariantSpec, read_source

# A comment, or else a token. Operators are taken a character at a time, which is enough to compare two texts.
C_TOKEN = re.compile(r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\\\n|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+|\S)""", re.DOTALL)
FLAG = "same code"


def code_key(spec: VariantSpec) -> str:
    """Of the file that does the work. Its includes are left out, since a copy of a rung spells them differently."""
    path = spec.source or spec.host_file
    return content_key(_tokens(INCLUDE.sub("", read_source(path)), path) if path else spec.name)


def program_key(spec: VariantSpec) -> str:
    """The same for submissions that build the same program, and so share one time."""
    files = sorted(path for path in spec.folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    keys = spec.backend, spec.host, spec.defines, spec.flags, spec.include, spec.parallel, spec.pinned, spec.capability
    texts = {"" if path == spec.file else str(path.relative_to(spec.folder)): path for path in files}
    return content_key(keys, code_key(spec), {name: _tokens(read_source(path), path) for name, path in texts.items()})


def copy_flags(keys: Mapping[str, str], known: Sequence[tuple[str, VariantSpec]], named: bool) -> dict[str, str]:
    """For each submission whose code is that of one of `known` or of another. Others are `named` only in private."""
    origins = {code_key(spec): title for title, spec in reversed(known) if not spec.function}
    flags = {}
    for name, key in keys.items():
        others = [other for other, theirs in keys.items() if theirs == key and other != name]
        if key in origins or others:
            flags[name] = f"{FLAG}: as {origins.get(key) or (first_few(others, 5) if named else 'another submission')}"
    return flags


def _tokens(text: str, path: Path) -> str:
    if path.suffix.lower() == ".py":
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            tree = ast.parse(text)
            for node in ast.walk(tree):
                if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    del node.body[0]
            return ast.dump(tree)
    return " ".join(filter(None, C_TOKEN.findall(text)))
