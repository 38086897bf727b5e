"""Workloads: each is a module here with a `Workload` class, a subclass of `Problem`."""

from importlib import import_module

from kernel_ladder.errors import InputError
from kernel_ladder.workloads.problem import Problem

__all__ = ["Problem", "problem_class"]


def problem_class(workload: str) -> type[Problem]:
    module = f"{__name__}.{workload}"
    try:
        return import_module(module).Workload
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise InputError(f"the config has parameters for {workload!r}, but there is no such workload") from None
