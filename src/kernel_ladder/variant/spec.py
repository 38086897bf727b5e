"""What a variant's keys say, and the files that it is made of."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import KERNELS
from kernel_ladder.reads import imported_modules

if TYPE_CHECKING:
    from kernel_ladder.workload.cases import Case

MANIFEST = "variant.toml"
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
HEADERS = (".h", ".hpp", ".cuh", ".inc")
HEADER_NAME = re.compile(rf"[\w ./-]+(?:{'|'.join(map(re.escape, HEADERS))})\b")
STARTS_THREADS = re.compile(
    r'(?:^[ \t]*#[ \t]*pragma[ \t]+|\b_Pragma\( *")omp[ \t]+parallel\b'
    r"|\b(?:pthread|thrd)_create *\(|^[ \t]*#[ \t]*include *<(?:thread|future)>",
    re.MULTILINE,
)
READING_ORDER = {".py": 1, ".toml": 2}  # after the kernel source and its headers


@dataclass(frozen=True)
class VariantSpec:
    """What a variant's keys say, and where its code is; docs/variants.md explains each key."""

    workload: str
    name: str
    folder: Path  # its own, or the one that holds its file
    backend: str
    precision: str
    idea: str = ""
    rung: int = 1000
    peer: bool = False
    host: str | None = None
    source: Path | None = None  # for a compiler
    pinned: bool = False
    parallel: bool = False
    jit: bool = False
    capability: str = "7.5"
    nominal_gflops: float | None = None
    defines: dict[str, Any] = field(default_factory=dict)
    tune: dict[str, list[Any]] = field(default_factory=dict)
    toolkit: str | None = None
    specific: str | None = None  # an architecture, such as "9.0a", whose own instructions it uses where it can
    include: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    file: Path | None = None  # of a variant that is one file, or that defines its function
    script: Path | None = None  # a Python source in place of host.py
    function: Callable[..., Any] | None = None
    function_files: tuple[Path, ...] = ()  # where all of the function's code is known to be in these
    problem: Path | None = None  # the file of another project's problem that this solves
    in_set: bool = False  # It came from a folder of solutions to many problems.
    follows_case: bool = False  # It states no precision, so it takes that of each case's inputs.
    device: str | None = None  # which of its back end's devices it runs on; by default the first
    trusted: bool = True  # False for a stranger's code, which runs in the sandbox

    def for_case(self, case: "Case") -> "VariantSpec":
        return replace(self, precision=case.precision) if self.follows_case else self

    def with_defines(self, defines: Mapping[str, Any]) -> "VariantSpec":
        return replace(self, defines={**self.defines, **defines})

    @property
    def path(self) -> Path:
        """The variant's file or folder."""
        return self.file or self.folder

    @property
    def include_dirs(self) -> list[Path]:
        named = [(self.folder / Path(name).expanduser()).resolve() for name in self.include]
        return [self.folder, *named, KERNELS / "include", KERNELS]

    @property
    def host_file(self) -> Path | None:
        """The Python file with its `Host` or `solve`. None for a function, and for a compiled `solve`."""
        if self.host is not None:
            return KERNELS.parent.joinpath(*self.host.split(".")).with_suffix(".py")
        if self.script or self.file or self.function:
            return self.script
        return self.folder / "host.py" if (self.folder / "host.py").is_file() else None


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def macro_flags(defines: Mapping[str, Any]) -> list[str]:
    return [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in defines.items()]


def kernel_files(spec: VariantSpec, within: Path = Path("/")) -> list[Path]:
    """The kernel source and every header of ours or the user's that it may include, however deeply.

    This is for showing and copying a variant: a build's key has the compiler's own list. A header in an inactive
    branch counts, and so does one that a flag or a macro names, as for `#include IMPL`.
    """

    def included(path: Path) -> Iterator[Path]:
        text = read_source(path)
        macros = [*re.findall(r"#\s*define\s+\w+\s+(.*)", text), str([spec.defines, spec.tune]), *spec.flags]
        for name in [*INCLUDE.findall(text), *HEADER_NAME.findall("\n".join(macros))]:
            if (header := find_header(spec, path, name)) and header.is_relative_to(within):
                yield header

    return _closure([spec.source], included) if spec.source and spec.source.resolve().is_relative_to(within) else []


def starts_threads(spec: VariantSpec) -> bool:
    """By the C in its own folder. It may be a stranger's, so no other file is opened."""
    own = kernel_files(spec, within=spec.folder) if spec.backend == "c" else []
    return any(STARTS_THREADS.search(read_source(path)) for path in own)


def find_header(spec: VariantSpec, includer: Path, name: str) -> Path | None:
    """The file that `includer` means by `#include "name"`, resolved; None for one of the compiler's own."""
    flagged = (spec.folder / name for name in re.findall(r"(?:^|\0)-I\0?([^\0]+)", "\0".join(spec.flags)))
    places = (folder / name for folder in (includer.parent, *spec.include_dirs, *flagged))
    return next((place.resolve() for place in places if place.is_file()), None)


def host_files(spec: VariantSpec) -> list[Path]:
    """The host module and every module or package that it imports from its folder, or relatively."""

    def imported(path: Path) -> Iterator[Path]:
        for level, module in imported_modules(path.read_bytes()):
            parts = module.split(".")
            if not level and path.is_relative_to(KERNELS):
                continue
            root = path.parents[min(level, len(path.parents)) - 1] if level else spec.folder
            for count in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:count])
                yield from (file.resolve() for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file())

    return _closure([spec.host_file], imported) if spec.host_file else []


def imports_package(spec: VariantSpec, package: str) -> bool:
    """Whether the variant's own Python imports it, or for a function, uses it."""
    if spec.function is None:
        # A line may also start within a JSON string, where a problem set keeps a solution's source.
        statement = re.compile(rf'(?:^|\\n|: ")[ \t]*(?:from |import (?:[\w. ]+,)* *){package}\b', re.MULTILINE)
        return any(statement.search(read_source(path)) for path in host_files(spec))
    return package in packages_named(spec.function)


def packages_named(function: Callable[..., Any]) -> set[str]:
    """The packages of the globals that a function names."""
    function = inspect.unwrap(function)
    names = function.__code__.co_names if hasattr(function, "__code__") else ()
    values = (function.__globals__.get(name) for name in names)
    modules = (value.__name__ if inspect.ismodule(value) else type(value).__module__ for value in values)
    return {module.partition(".")[0] for module in modules}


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
