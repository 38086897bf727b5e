"""Copying a variant, with every shared file that it uses, into one flat folder of the user's."""

import re
from collections.abc import Callable
from pathlib import Path

from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.sources import INCLUDE, find_header, host_files, kernel_files, read_source
from kernel_ladder.spec.variants import VariantSpec

SHIPPED_MODULE = re.compile(r"(?<=from )kernels\.[\w.]+(?= import)")
# The copy is no rung of the ladder, and has its own host side and source.
DROPPED_KEYS = re.compile(r"^(workload|idea|rung|host|source) *=.*\n", re.MULTILINE)


def starter_files(spec: VariantSpec) -> dict[str, str]:
    """The text of each file of the copy, by name."""
    source_name = BACKENDS[spec.backend].source or (spec.source.name if spec.source else "")
    files = {"variant.toml": _settings(spec, source_name)}
    modules = _flat_names(host_files(spec), "host.py", _module_name)
    for path, name in modules.items():
        files[name] = SHIPPED_MODULE.sub(lambda found: Path(modules[_module_file(found[0])]).stem, read_source(path))
    sources = _flat_names(kernel_files(spec), source_name, lambda path: path.name)
    for path, name in sources.items():
        files[name] = _with_local_includes(spec, path, sources)
    return files


def _settings(spec: VariantSpec, source_name: str) -> str:
    head = f'workload = "{spec.workload}"\nidea = "My variant. Say its one idea here."\n'
    if source_name and not BACKENDS[spec.backend].source:
        head += f'source = "{source_name}"\n'
    return head + DROPPED_KEYS.sub("", read_source(spec.folder / "variant.toml"))


def _flat_names(paths: list[Path], first_name: str, usual_name: Callable[[Path], str]) -> dict[Path, str]:
    names: dict[Path, str] = {}
    for path in paths:
        name = usual_name(path) if names else first_name
        while name in names.values():
            name = f"{path.parent.name}_{name}"
        names[path] = name
    return names


def _module_name(path: Path) -> str:
    """A shared module is named after its folder too, so that no installed package hides it."""
    return f"{path.parent.name}_{path.name}" if path.is_relative_to(KERNELS) else path.name


def _module_file(module: str) -> Path:
    return KERNELS.parent.joinpath(*module.split(".")).with_suffix(".py").resolve()


def _with_local_includes(spec: VariantSpec, path: Path, names: dict[Path, str]) -> str:
    def local(include: re.Match[str]) -> str:
        header = find_header(spec, path, include[1])
        return include[0].replace(include[1], names[header]) if header else include[0]

    return INCLUDE.sub(local, read_source(path))
