"""Is this kernel right, and how fast is it really? docs/architecture.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernel_ladder.api import BenchResult, bench, check
    from kernel_ladder.data.opening import open_text
    from kernel_ladder.errors import InputError, Unsupported, WrongResult
    from kernel_ladder.files import atomic_path
    from kernel_ladder.operators import operator
    from kernel_ladder.spec.elementwise import compare
    from kernel_ladder.spec.host import Arrays, Layout
    from kernel_ladder.spec.workload import Outcome, Tolerance, Workload, require

__version__ = "0.2.0"
__all__ = [
    "Arrays",
    "BenchResult",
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
]

# Lightest first. Each is imported on first use, since every job and worker imports this package.
_HOMES = (
    "errors",
    "spec.host",
    "spec.workload",
    "spec.elementwise",
    "files",
    "data.opening",
    "api",
    "operators",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        modules = (import_module(f"{__name__}.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
