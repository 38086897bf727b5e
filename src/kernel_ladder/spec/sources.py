"""The files that a variant is made of: what its source includes, and what its Python imports."""

import ast
import inspect
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.variants import MANIFEST, VariantSpec

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
ANY_INCLUDE = re.compile(r"#(?:\s|\\|/\*.*?\*/)*include\b")
PREPROCESSOR_LIMIT_S = 10
READING_ORDER = {".py": 1, ".toml": 2}  # after the kernel source and its headers


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def macro_flags(defines: Mapping[str, Any]) -> list[str]:
    return [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in defines.items()]


def kernel_files(spec: VariantSpec) -> list[Path]:
    """The kernel source and every header of ours or the user's that it may include, however deeply.

    A header in an inactive branch counts, since another GPU or tuning may take that branch. The preprocessor
    is asked for those that only it can name, as in `#include IMPL`.
    """

    def included(path: Path) -> Iterator[Path]:
        for name in INCLUDE.findall(read_source(path)):
            if header := find_header(spec, path, name):
                yield header

    if spec.source is None:
        return []
    files = _closure([spec.source], included)
    texts = [read_source(path) for path in files]
    if not spec.flags and all(len(INCLUDE.findall(text)) == len(ANY_INCLUDE.findall(text)) for text in texts):
        return files
    tunings = [{}, *({name: value} for name, values in spec.tune.items() for value in values)]
    named = [path for tuning in tunings for path in _preprocessed_files(spec, {**spec.defines, **tuning})]
    return _closure([*files, *named], included)


def find_header(spec: VariantSpec, includer: Path, name: str) -> Path | None:
    """The file that `includer` means by `#include "name"`, resolved; None for one of the compiler's own."""
    places = (folder / name for folder in (includer.parent, *spec.include_dirs))
    return next((place.resolve() for place in places if place.is_file()), None)


def listed_files(rule: str) -> list[str]:
    """The prerequisites of the Makefile rule that a compiler writes for -M."""
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " ").partition(": ")[2])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]


def host_files(spec: VariantSpec) -> list[Path]:
    """The host module and every module or package under `kernels`, or beside it, that it imports."""

    def imported(path: Path) -> Iterator[Path]:
        for level, module in _imported_modules(path.read_bytes()):
            parts = module.split(".")
            root = KERNELS.parent if parts[0] == "kernels" else spec.folder
            root = path.parents[min(level, len(path.parents)) - 1] if level else root
            for count in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:count])
                yield from (file.resolve() for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file())

    return _closure([spec.host_file], imported) if spec.host_file else []


def source_files(spec: VariantSpec) -> list[Path]:
    """Empty for most functions, which may have no file."""
    manifest = [] if spec.file or spec.function else [spec.folder / MANIFEST]
    return [*manifest, *host_files(spec), *kernel_files(spec), *spec.function_files]


def source_texts(spec: VariantSpec) -> dict[str, str]:
    """All of a variant's code, by names that hold no local path."""
    if spec.function is None or spec.function_files:
        paths = sorted(source_files(spec), key=lambda path: READING_ORDER.get(path.suffix, 0))
        return {display_name(spec, path): read_source(path) for path in paths}
    try:
        return {f"{spec.name}.py": inspect.getsource(spec.function)}
    except (OSError, TypeError):
        return {}


def source_hash(spec: VariantSpec) -> str:
    if spec.function and not spec.function_files:
        return content_key(spec.name, source_texts(spec))
    return content_key([file_sha256(path) for path in source_files(spec)])


def display_name(spec: VariantSpec, path: Path) -> str:
    """A name for a source file that holds no local path."""
    if path.is_relative_to(KERNELS):
        return path.relative_to(KERNELS.parent).as_posix()
    return path.relative_to(spec.folder).as_posix() if path.is_relative_to(spec.folder) else path.name


def _closure(start: Iterable[Path], neighbours: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found = list(dict.fromkeys(path.resolve() for path in start))
    for path in found:
        found += [other for other in dict.fromkeys(neighbours(path)) if other not in found]
    return found


def _preprocessed_files(spec: VariantSpec, defines: Mapping[str, Any]) -> list[Path]:
    """Without the system's headers, this takes milliseconds, and needs neither nvcc nor an OpenCL runtime."""
    assert spec.source is not None
    language = "c" if spec.source.suffix in (".c", ".cl") else "c++"
    # Only flags that bear on the preprocessor: the others may be nvcc's, or may run programs.
    flags = re.findall(r"(?:^|\0)(-[DUI]|-include)\0?([^\0]+)", "\0".join(spec.flags))
    command = [*c_compiler(), "-M", "-MG", "-nostdinc", "-x", language, *macro_flags(defines)]
    command += [*(f"-I{folder}" for folder in spec.include_dirs), *map("".join, flags), str(spec.source)]
    try:
        done = subprocess.run(command, capture_output=True, cwd=spec.folder, timeout=PREPROCESSOR_LIMIT_S)
    except (OSError, subprocess.TimeoutExpired):
        return []  # The build reports it, as this variant's skip or failure.
    return [path for name in listed_files(os.fsdecode(done.stdout)) if (path := spec.folder / name).is_file()]


@cache
def _imported_modules(code: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, after the number of dots that it starts with."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):
        return []  # The worker reports it, with its line, as this variant's failure.
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names]
    return found
