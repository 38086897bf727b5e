"""Other projects' problem sets. Each is a module here, which the core reaches only through these functions.

A problem is known by one file. Finding hundreds of them, and their solutions, imports no PyTorch. A module has:

is_problem(path)              from the text alone
is_solution(path)             whether a file, given for one of its problems, keeps the set's contract rather than ours
workload_for(problem)         the problem as a class that extends `Problem`
host_for(spec)                in the worker, the host side that calls the solution
PEERS                         the peers' names, each with its idea and its keys
PEER_PRECISIONS               the classes in which they follow a solution that states one
"""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

# By the name of the file in a problem's folder. A problem of KernelBench's is one file, of any name.
FORMATS = {"challenge.py": "leetgpu", "task.yml": "gpu_mode", "definition.json": "sol_execbench"}
# As KernelBench's own runs name their files.
GENERATED_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel")


def problem_format(path: Path) -> ModuleType | None:
    name = FORMATS.get(path.name, "kernelbench" if path.suffix == ".py" else None)
    module = import_module(f"{__name__}.{name}") if name and path.is_file() else None
    return module if module and module.is_problem(path) else None


def problem_at(path: Path) -> Path | None:
    """The file of the problem that this file or folder is."""
    places = [path / marker for marker in FORMATS] if path.is_dir() else [path]
    return next((place for place in places if problem_format(place)), None)


def problems_under(root: Path) -> Iterator[Path]:
    """This problem, or those of a set or of one of its levels."""
    patterns = ["*.py", "level*/*.py", *(f"{depth}{name}" for name in FORMATS for depth in ("", "*/", "*/*/"))]
    files = sorted({file for pattern in patterns for file in root.glob(pattern)}) if root.is_dir() else [root]
    for file in files:
        # A KernelBench solution often holds a copy of its problem.
        if (module := problem_format(file)) and (file.name in FORMATS or not module.is_solution(file)):
            yield file


def problem_place(problem: Path) -> Path:
    """Its folder, or else its file without the suffix. That has the problem's name, and its parent the suite's."""
    return problem.parent if problem.name in FORMATS else problem.with_suffix("")


def problem_files(problem: Path) -> list[Path]:
    """All that a worker reads of the problem."""
    module = problem_format(problem)
    return [problem, *(module.workload_for(problem).sources if module else ())]


def solves(solution: Path, problem: Path) -> bool:
    """Whether a file in a folder of many solutions is for this problem."""
    place = problem_place(problem)
    if generated := GENERATED_NAME.fullmatch(solution.stem):
        is_named = place.name.startswith(f"{generated[2]}_") and place.parent.name == f"level{generated[1]}"
    else:
        is_named = solution.stem.casefold() == place.name.casefold()
    module = problem_format(problem) if is_named and solution != problem and solution.is_file() else None
    return bool(module and module.is_solution(solution))


def set_name(solution: Path) -> str:
    """The variant's name: that of the solution's folder, with the sample's number unless it is 0."""
    generated = GENERATED_NAME.fullmatch(solution.stem)
    return solution.parent.name + (f"_{generated[3]}" if generated and int(generated[3]) else "")


def own_verdicts() -> ModuleType:
    """Imported only for a problem, since it would slow every other start."""
    return import_module(f"{__name__}.own_check")
