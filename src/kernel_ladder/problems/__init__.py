"""Other projects' problem formats. Each is a module here, which the core reaches only through `FORMATS`.

is_problem(path), is_solution(path)   from the text alone, so that finding hundreds imports nothing
workload_for(problem)                 the problem as a class that extends `Workload`
solves(solution, problem)             whether a solution in a folder of many is for this problem
set_name(solution)                    the variant's name that the solutions of such a folder share
variant_keys(path)                    the keys of a solution, or of the problem as its own solution
peers(spec)                           the peers, from the problem as its own solution
host_for(module, problem)             in the worker, the host side that calls a solution
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType

FORMATS = ("kernelbench",)


def formats() -> list[ModuleType]:
    return [import_module(f"{__name__}.{name}") for name in FORMATS]


def problem_format(path: Path) -> ModuleType | None:
    return next((module for module in formats() if module.is_problem(path)), None)


def solution_format(path: Path) -> ModuleType | None:
    return next((module for module in formats() if module.is_solution(path)), None)


def is_problem_alone(path: Path) -> bool:
    """A solution often holds a copy of its problem."""
    return problem_format(path) is not None and solution_format(path) is None
