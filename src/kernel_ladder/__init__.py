"""Is this kernel right, and how fast is it really? docs/architecture.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernel_ladder.api import BenchResult, Harness, bench, check
    from kernel_ladder.arrays import Arrays, Layout
    from kernel_ladder.data.opening import open_text
    from kernel_ladder.errors import InputError, Unsupported, WrongResult
    from kernel_ladder.files import atomic_path
    from kernel_ladder.operators import operator
    from kernel_ladder.workload import Outcome, Tolerance, Workload, require
    from kernel_ladder.workload.compare import compare
    from kernel_ladder.workload.gradients import with_gradients

__version__ = "0.3.0"
__all__ = [
    "Arrays",
    "BenchResult",
    "Harness",
    "InputError",
    "Layout",
    "Outcome",
    "Tolerance",
    "Unsupported",
    "Workload",
    "WrongResult",
    "atomic_path",
    "bench",
    "check",
    "compare",
    "open_text",
    "operator",
    "require",
    "with_gradients",
]

# Each is imported on first use, since every job and worker imports this package.
_HOMES = {
    "errors": ("InputError", "Unsupported", "WrongResult"),
    "arrays": ("Arrays", "Layout"),
    "workload": ("Outcome", "Tolerance", "Workload", "require"),
    "workload.compare": ("compare",),
    "workload.gradients": ("with_gradients",),
    "files": ("atomic_path",),
    "data.opening": ("open_text",),
    "api": ("BenchResult", "Harness", "bench", "check"),
    "operators": ("operator",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
