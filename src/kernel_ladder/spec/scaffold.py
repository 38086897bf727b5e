"""Copying a variant, with every shared file that it uses, into one folder of the user's."""

import re
from collections.abc import Callable
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.manifest import split_keys
from kernel_ladder.spec.sources import INCLUDE, find_header, host_files, kernel_files, read_source
from kernel_ladder.spec.starter import starter_keys
from kernel_ladder.spec.variants import MANIFEST, VariantSpec

SHIPPED_MODULE = re.compile(r"(?<=from )kernels\.[\w.]+(?= import)")
# The copy is no rung or peer of the ladder, and has its own host side, source and headers.
DROPPED_KEYS = re.compile(
    r"^(?:(?:workload|idea|backend|rung|peer|host|source) *=.*|include *= *\[[^\]]*\].*)\n?", re.MULTILINE
)


def starter_files(spec: VariantSpec) -> dict[str, str]:
    """The text of each file of the copy, by name."""
    if spec.function:
        raise InputError(f"{spec.name} is a function, and has no files to copy")
    usual = BACKENDS[spec.backend].source
    source_name = (Path(usual).stem + spec.source.suffix if usual else spec.source.name) if spec.source else ""
    script_name = "solve.py" if spec.script else "host.py"
    named = source_name if source_name not in ("", usual) else script_name if spec.script else None
    files = {MANIFEST: _keys(spec, f'source = "{named}"\n' if named else "")}
    modules = _new_names(spec, host_files(spec), script_name, _module_name)
    for path, name in modules.items():
        files[name] = SHIPPED_MODULE.sub(lambda found: Path(modules[_module_file(found[0])]).stem, _code(spec, path))
    sources = _new_names(spec, kernel_files(spec), source_name, lambda path: path.name)
    for path, name in sources.items():
        files[name] = _with_local_includes(spec, path, sources)
    return files


def copied_file(spec: VariantSpec) -> str:
    """The text of a copy of a variant that is one file."""
    return with_keys(_keys(spec).splitlines(), _code(spec, spec.path), spec.path.suffix)


def with_keys(keys: list[str], code: str, suffix: str) -> str:
    return "".join(f"{'#' if suffix == '.py' else '//'} {line}\n" for line in keys) + "\n" + code.lstrip("\n")


def _keys(spec: VariantSpec, source: str = "") -> str:
    own = split_keys(read_source(spec.file), spec.file.suffix)[0] if spec.file else read_source(spec.folder / MANIFEST)
    return "\n".join(starter_keys(spec.workload, spec.backend)) + "\n" + source + DROPPED_KEYS.sub("", own)


def _code(spec: VariantSpec, path: Path) -> str:
    return split_keys(read_source(path), path.suffix)[1] if path == spec.file else read_source(path)


def _new_names(spec: VariantSpec, paths: list[Path], first: str, flat: Callable[[Path], str]) -> dict[Path, str]:
    """A file of the variant's own folder keeps its place there, which packages and computed includes rely on."""
    own = {path: path.relative_to(spec.folder).as_posix() for path in paths[1:] if path.is_relative_to(spec.folder)}
    names: dict[Path, str] = {}
    for path in [*paths[:1], *own, *(path for path in paths[1:] if path not in own)]:
        name = own.get(path) or flat(path) if names else first
        while name in names.values():
            name = f"{path.parent.name}_{name}"
        names[path] = name
    return names


def _module_name(path: Path) -> str:
    """A shared module is named after its folder too, so that no installed package hides it."""
    return f"{path.parent.name}_{path.name}" if path.is_relative_to(KERNELS) else path.name


def _module_file(module: str) -> Path:
    stem = KERNELS.parent.joinpath(*module.split("."))
    return (stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")).resolve()


def _with_local_includes(spec: VariantSpec, path: Path, names: dict[Path, str]) -> str:
    def local(include: re.Match[str]) -> str:
        header = find_header(spec, path, include[1])
        return include[0].replace(include[1], names[header]) if header else include[0]

    return INCLUDE.sub(local, _code(spec, path))
