"""Finding ladders, and importing their workloads. Ours and a user's are found alike."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from secrets import token_hex
from types import ModuleType

from kernel_ladder.config import Config
from kernel_ladder.errors import InputError, blamed_on, choose
from kernel_ladder.files import import_file
from kernel_ladder.paths import KERNELS
from kernel_ladder.problems import problem_at, problem_format, problem_place, problems_under
from kernel_ladder.reads import CHANGED, Reads, is_up_to_date, note_earlier_imports, watching
from kernel_ladder.workload import Workload

# Private, since a user's environment may have packages called `kernels` or `workload`.
MODULE_PREFIX = "kernel_ladder_workload_"
# The modules that the last workload imported from its own folder.
_neighbour_names: list[str] = []
_known: dict[Path, "Ladder"] = {}


@dataclass(frozen=True)
class Ladder:
    """A workload's code, and the folder of its variants."""

    name: str
    path: Path | None  # the file or package; None for a class that Python handed us
    given: type[Workload] | None = None
    # All that its code has read in this process. A module may keep what one case read, for the next.
    reads: Reads = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, kind: type[Workload]) -> "Ladder":
        """For a class that is imported already. One from a ladder's folder keeps that ladder's name and variants."""
        file = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "").resolve()
        unknown = {"@class": CHANGED}  # Its file may have been edited since, so nothing of it is stored.
        if "workload" in (file.stem, file.parent.name):
            found = _at(file if file.stem == "workload" else file.parent)
            is_found = "module" in vars(found) and found.module is sys.modules[kind.__module__]
            return cls(found.name, found.path, kind, found.reads if is_found else unknown)
        return cls(kind.__name__.casefold(), None, kind, unknown)

    @property
    def folder(self) -> Path | None:
        return self.path.parent if self.path and self.path.stem == "workload" else None

    @cached_property
    def module(self) -> ModuleType:
        if self.given:
            return sys.modules[self.given.__module__]
        assert self.path is not None
        with watching(self.reads):
            module = _import(self.path)
        note_earlier_imports(self.reads)
        return module

    @cached_property
    def kind(self) -> type[Workload]:
        if self.path and (problems := problem_format(self.path)):
            with blamed_on(str(self.path)), watching(self.reads):
                return problems.workload_for(self.path)  # type: ignore[no-any-return,unused-ignore]
        return self.given or _workload_in(self.module, self)

    @cached_property
    def suite(self) -> str:
        """For one of a set of problems, the name of the folder that holds it."""
        return (problem_place(self.path).parent.name or "problems") if self.path and problem_format(self.path) else ""

    @property
    def code_files(self) -> list[Path]:
        """The workload's file or package, and the modules beside it that it imported."""
        if self.path is None or self.suite:
            return [self.path] if self.path else []
        own = sorted(self.path.rglob("*.py")) if self.path.is_dir() else [self.path]
        return list(dict.fromkeys([*own, *getattr(self.module, "__neighbours__", ())]))

    @cached_property
    def precision(self) -> str:
        """That of its first case."""
        from kernel_ladder.workload.cases import first_case

        with suppress(*[InputError] * bool(self.suite)):  # One bad problem must not stop the others being listed.
            return first_case(self).precision
        return "fp32"


def list_ladders(config: Config) -> dict[str, Ladder]:
    """The shipped ladders and those in `kernel_dirs`, by name. No workload is imported."""
    found: dict[str, Ladder] = {}
    for root in [KERNELS, *(Path(entry).expanduser() for entry in config.kernel_dirs)]:
        for ladder in _ladders_under(root):
            other = found.setdefault(ladder.name, ladder)
            if other.path != ladder.path:
                raise InputError(f"two workloads are named {ladder.name!r}: {other.path} and {ladder.path}")
    return {name: found[name] for name in sorted(found, key=ladder_order)}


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
    if not _code_in(path) and (problem := problem_at(path)):
        return _at(problem)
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
    yield from map(_at, problems_under(root) if root != KERNELS else ())
    if root.suffix == ".py" and root.is_file() and b"Workload" in root.read_bytes():  # It is no one-file variant.
        yield _at(root)
    elif root.is_dir():
        places = (_code_in(folder) for folder in [root, *sorted(root.iterdir())])
        yield from (_at(code) for code in places if code)


def _code_in(folder: Path) -> Path | None:
    if (folder / "workload.py").is_file():
        return folder / "workload.py"
    return folder / "workload" if (folder / "workload" / "__init__.py").is_file() else None


def _at(code: Path) -> Ladder:
    """The same object until something that it read changes, so that what it has worked out is kept."""
    code = code.resolve()
    if code not in _known or not is_up_to_date(_known[code].reads):
        name = code.parent.name if code.stem == "workload" else code.stem
        _known[code] = Ladder((problem_place(code).name if problem_format(code) else name).casefold(), code)
    return _known[code]


def _import(path: Path) -> ModuleType:
    while _neighbour_names:  # They may have been edited since, and two ladders may each have a `helper`.
        sys.modules.pop(_neighbour_names.pop(), None)
    before, usual_path = set(sys.modules), list(sys.path)
    sys.path += [] if path.is_relative_to(KERNELS) else [str(path.parent)]
    try:
        with blamed_on(str(path)):
            module = import_file(MODULE_PREFIX + token_hex(6), path / "__init__.py" if path.is_dir() else path)
    finally:
        sys.path[:] = [folder for folder in sys.path if folder != str(path.parent) or folder in usual_path]
        files = {new: getattr(sys.modules[new], "__file__", None) for new in sorted(set(sys.modules) - before)}
        neighbours = {new: Path(file) for new, file in files.items() if file and _is_beside(new, Path(file), path)}
        _neighbour_names.extend(neighbours)
    vars(module)["__neighbours__"] = list(neighbours.values())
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
