"""The config key `sandbox`: which variants are taken for a stranger's, and what their sandbox shows and allows."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from kernel_ladder.config import Config
from kernel_ladder.errors import InputError
from kernel_ladder.measure.sandbox import Sandbox, bubblewrap_absence
from kernel_ladder.paths import KERNELS
from kernel_ladder.problems import problem_files
from kernel_ladder.variant.spec import HEADERS, VariantSpec, source_files

CODE = (*HEADERS, ".c", ".cc", ".cpp", ".cxx", ".cu", ".cl", ".py")
_absence = cache(bubblewrap_absence)


def confined(spec: VariantSpec, config: Config) -> VariantSpec:
    """As a stranger's, if the config says so. The shipped variants and the built-in peers are never that."""
    is_ours = spec.path.is_relative_to(KERNELS) or (spec.peer and (spec.function or spec.path == spec.problem))
    is_wanted = spec.in_set if config.sandbox is None else config.sandbox
    return replace(spec, trusted=False) if is_wanted and not is_ours else spec


def require_sandbox() -> None:
    if absence := _absence():
        raise InputError(
            f"these variants are to run in a sandbox, but {absence}; "
            "or let them do all that you can, with the config key sandbox=false (--config sandbox=false)"
        )


def usual_sandbox(config: Config, scratch: Path = Path()) -> Sandbox:
    return Sandbox(scratch, [Path(config.cache_dir)], config.time_limit_s, config.memory_limit_mb, shown=_own_code)


def require_own_code(spec: VariantSpec) -> None:
    """A record holds every file that a variant includes, so one could otherwise have any file of yours read out."""
    for path in source_files(spec):
        if not path.is_relative_to(KERNELS) and not any(path.is_relative_to(own) for own in _own_code(spec)):
            raise InputError(f"{spec.path.name} uses {path.name}, which in a sandbox must be code in its own folder")


def _own_code(spec: VariantSpec) -> list[Path]:
    """One file lies among others that are none of its business, so it is shown with only the code that it names."""
    problem = problem_files(spec.problem) if spec.problem else []
    if not spec.file:
        return [spec.folder, *problem]
    named = (path for path in source_files(spec) if path.is_relative_to(spec.folder) and path.suffix.lower() in CODE)
    return [path for path in dict.fromkeys([spec.file, *named, *problem]) if path.exists()]
