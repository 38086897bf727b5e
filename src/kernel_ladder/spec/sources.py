"""The files that a variant is made of, found by following its includes and imports."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.variants import VariantSpec

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def kernel_files(spec: VariantSpec) -> list[Path]:
    """The kernel source and every header of ours or the user's that it includes, however deeply."""

    def included(path: Path) -> Iterator[Path]:
        for name in INCLUDE.findall(read_source(path)):
            if header := find_header(spec, path, name):
                yield header

    return _closure(spec.source, included) if spec.source else []


def find_header(spec: VariantSpec, includer: Path, name: str) -> Path | None:
    """The file that `includer` means by `#include "name"`, resolved; None for one of the compiler's own."""
    places = (folder / name for folder in (includer.parent, *spec.include_dirs))
    return next((place.resolve() for place in places if place.is_file()), None)


def host_files(spec: VariantSpec) -> list[Path]:
    """The host module and every module under `kernels`, or beside it, that it imports."""

    def imported(path: Path) -> Iterator[Path]:
        for module in _imported_modules(path):
            root = KERNELS.parent if module.startswith("kernels.") else spec.folder
            if (file := root / f"{module.replace('.', '/')}.py").is_file():
                yield file.resolve()

    return _closure(spec.host_file, imported)


def source_files(spec: VariantSpec) -> list[Path]:
    return [spec.folder / "variant.toml", *host_files(spec), *kernel_files(spec)]


def source_hash(spec: VariantSpec) -> str:
    return content_key([file_sha256(path) for path in source_files(spec)])


def display_name(spec: VariantSpec, path: Path) -> str:
    """A name for a source file that holds no local path."""
    if path.is_relative_to(KERNELS):
        return path.relative_to(KERNELS.parent).as_posix()
    return path.relative_to(spec.folder).as_posix() if path.is_relative_to(spec.folder) else path.name


def _closure(start: Path, neighbours: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found = [start.resolve()]
    for path in found:
        found += [other for other in dict.fromkeys(neighbours(path)) if other not in found]
    return found


def _imported_modules(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(read_source(path))
    except (SyntaxError, ValueError):
        return  # The worker reports it, with its line, as this variant's failure.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
