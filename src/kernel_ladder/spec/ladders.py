"""Finding ladders, and importing their workloads. Ours and a user's are found alike."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType

from kernel_ladder.errors import InputError, choose
from kernel_ladder.files import content_key, file_sha256, import_file
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec import kernelbench
from kernel_ladder.spec.blame import blamed_on
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.workload import Workload

# Private, since a user's environment may have packages called `kernels` or `workload`.
MODULE_PREFIX = "kernel_ladder_workload_"
# The modules that the last workload imported from its own folder.
_neighbour_names: list[str] = []


@dataclass(frozen=True)
class Ladder:
    """A workload's code, and the folder of its variants."""

    name: str
    path: Path | None  # the file or package; None for a class that Python handed us
    given: type[Workload] | None = None

    @classmethod
    def of(cls, kind: type[Workload]) -> "Ladder":
        """For a class that is imported already. One from a ladder's folder keeps that ladder's name and variants."""
        file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "").resolve()
        if "workload" in (file.stem, file.parent.name):
            found = _at(file if file.stem == "workload" else file.parent)
            return cls(found.name, found.path, kind)
        return cls(kind.__name__.casefold(), None, kind)

    @property
    def folder(self) -> Path | None:
        return self.path.parent if self.path and self.path.stem == "workload" else None

    @cached_property
    def module(self) -> ModuleType:
        if self.given:
            return sys.modules[self.given.__module__]
        assert self.path is not None
        return _import(self.path, content_key([file_sha256(path) for path in self._own_files]))

    @cached_property
    def kind(self) -> type[Workload]:
        if self.path and self.suite:
            from kernel_ladder.spec.kernelbench.problem import workload_for

            with blamed_on(str(self.path)):
                return workload_for(self.path)
        return self.given or _workload_in(self.module, self)

    @cached_property
    def suite(self) -> str:
        """For a KernelBench problem, the name of its folder."""
        return (self.path.parent.name or "problems") if self.path and kernelbench.is_problem(self.path) else ""

    @cached_property
    def precision(self) -> str:
        """That of its first case."""
        from kernel_ladder.spec.cases import first_case

        return "fp32" if self.suite else first_case(self).precision

    @property
    def is_as_on_disk(self) -> bool:
        """Not so for a class that the user imported: its file or a helper may have been edited since."""
        return not self.given or self.given.__module__.startswith(MODULE_PREFIX)

    def source_files(self) -> list[Path]:
        """The workload's file or package, and the modules beside it that it imported."""
        if self.path is None:
            return []
        if self.suite:
            return [self.path, *sorted(Path(kernelbench.__file__).parent.glob("*.py"))]
        return list(dict.fromkeys([*self._own_files, *getattr(self.module, "__neighbours__", ())]))

    @property
    def _own_files(self) -> list[Path]:
        assert self.path is not None
        return sorted(self.path.rglob("*.py")) if self.path.is_dir() else [self.path]


def list_ladders(config: Config) -> dict[str, Ladder]:
    """The shipped ladders and those in `kernel_dirs`, by name. No workload is imported."""
    found: dict[str, Ladder] = {}
    for root in [KERNELS, *(Path(entry).expanduser() for entry in config["kernel_dirs"])]:
        for ladder in _ladders_under(root):
            other = found.setdefault(ladder.name, ladder)
            if other.path != ladder.path:
                raise InputError(f"two workloads are named {ladder.name!r}: {other.path} and {ladder.path}")
    return {name: found[name] for name in sorted(found, key=ladder_order)}


def workload_names(config: Config) -> list[str]:
    return list(list_ladders(config))


def find_ladder(config: Config, workload: "str | Path | Ladder") -> Ladder:
    """By name, or by the path of a workload's file or of a ladder's folder."""
    if isinstance(workload, Ladder):
        return workload
    known = list_ladders(config)
    if str(workload).strip().casefold() not in known and (ladder := ladder_at(workload)):
        return ladder
    return known[choose("workload", str(workload), known)]


def ladder_at(place: str | Path) -> Ladder | None:
    """The ladder that a path names. A bare word that names none gives None."""
    path = Path(place).expanduser()
    if path.suffix == ".py" and path.is_file():
        return _at(path.parent if path.name == "__init__.py" else path)
    if code := path if path.name == "workload" and path.is_dir() else _code_in(path):
        return _at(code)
    if path.suffix == ".py" or path.name != str(place):
        raise InputError(f"{place} holds no workload.py" if path.is_dir() else f"{place}: no such workload file")
    return None


def ladder_order(name: str) -> tuple[int, str]:
    """A sort key: the shipped ladders in the order of their list, then the others by name."""
    shipped = _shipped_order()
    return shipped.index(name) if name in shipped else len(shipped), name


@cache
def _shipped_order() -> list[str]:
    return (KERNELS / "order.txt").read_text(encoding="utf-8").split()


def _ladders_under(root: Path) -> Iterator[Ladder]:
    if root.suffix == ".py" and root.is_file() and _declares_workload(root):
        yield _at(root)
    elif root.is_dir():
        places = (_code_in(folder) for folder in [root, *sorted(root.iterdir())])
        yield from (_at(code) for code in places if code)
        files = sorted([*root.glob("*.py"), *root.glob("level*/*.py")])
        yield from (_at(file) for file in files if _is_problem(file))


def _declares_workload(path: Path) -> bool:
    """Tells a workload from a one-file variant without running either."""
    return b"Workload" in path.read_bytes() or _is_problem(path)


def _is_problem(path: Path) -> bool:
    """A solution often holds a copy of its problem."""
    return kernelbench.is_problem(path) and not kernelbench.is_solution(path)


def _code_in(folder: Path) -> Path | None:
    if (folder / "workload.py").is_file():
        return folder / "workload.py"
    return folder / "workload" if (folder / "workload" / "__init__.py").is_file() else None


@cache
def _ladder(code: Path, stamps: tuple[tuple[int, int], ...]) -> Ladder:
    return Ladder((code.parent.name if code.stem == "workload" else code.stem).casefold(), code)


def _at(code: Path) -> Ladder:
    """The same object until a file changes, so that what it has worked out is kept."""
    code = code.resolve()
    stats = (path.stat() for path in (code.rglob("*.py") if code.is_dir() else [code]))
    stamps = tuple((stat.st_mtime_ns, stat.st_size) for stat in stats)
    if (module := vars(_ladder(code, stamps)).get("module")) and not _is_current(module):
        _ladder.cache_clear()
    return _ladder(code, stamps)


def _is_current(module: ModuleType) -> bool:
    neighbours = getattr(module, "__neighbours__", {})
    return all(path.is_file() and file_sha256(path) == digest for path, digest in neighbours.items())


def _import(path: Path, version: str) -> ModuleType:
    name = f"{MODULE_PREFIX}{content_key(path, version)[:12]}"
    if name in sys.modules and _is_current(sys.modules[name]):
        return sys.modules[name]
    while _neighbour_names:  # They may have been edited since, and two ladders may each have a `helper`.
        sys.modules.pop(_neighbour_names.pop(), None)
    before = set(sys.modules)
    sys.path.append(str(path.parent))
    try:
        with blamed_on(str(path)):
            module = import_file(name, path / "__init__.py" if path.is_dir() else path)
    except InputError:
        del sys.modules[name]
        raise
    finally:
        sys.path.remove(str(path.parent))
        files = {new: getattr(sys.modules[new], "__file__", None) for new in sorted(set(sys.modules) - before - {name})}
        neighbours = {new: Path(file) for new, file in files.items() if file and _is_beside(new, Path(file), path)}
        _neighbour_names.extend(neighbours)
    vars(module)["__neighbours__"] = {file: file_sha256(file) for file in neighbours.values()}
    return module


def _is_beside(name: str, file: Path, workload: Path) -> bool:
    """Whether the workload's folder supplied this module, or its package. A virtual environment may lie there too."""
    top = workload.parent / name.partition(".")[0]
    return file == top.with_suffix(".py") or file.is_relative_to(top)


def _workload_in(module: ModuleType, ladder: Ladder) -> type[Workload]:
    kinds = [
        kind
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, Workload) and kind is not Workload
    ]
    kinds = [kind for kind in kinds if kind.__module__ == module.__name__] or kinds
    named = [kind for kind in kinds if kind.__name__.casefold() == ladder.name.replace("_", "")]
    if len(kinds) == 1 or named:
        return (named or kinds)[0]
    if not kinds:
        raise InputError(f"{ladder.path} defines no class that extends kernel_ladder.Workload")
    names = ", ".join(kind.__name__ for kind in kinds)
    raise InputError(f"{ladder.path} defines several workloads ({names}); name one of them after {ladder.name!r}")
