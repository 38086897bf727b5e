"""All that a timed result depends on, as hashes. A case is timed when no result is stored under its key."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from kernel_ladder.backends import backend_module
from kernel_ladder.backends.cpu import cpu_fingerprint
from kernel_ladder.data.dataset import known_name, source_path
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import PACKAGE
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case, selected_cases
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import source_files
from kernel_ladder.spec.tuning import tuning_files
from kernel_ladder.spec.variants import VariantSpec
from kernel_ladder.spec.workload import files_read

MEASUREMENT_KEYS = (
    "time_budget_s",
    "target_interval",
    "pass_budget_s",
    "guard_bytes",
    "tolerated_load",
    "build_capability",
)
# The rest of the package is the harness, so a new module counts unless it is listed here.
NOT_HARNESS = ("bundle", "cli", "grading", "pipeline", "profiling", "report", "__pycache__")


def case_key(case: Case, config: Config) -> str:
    """The parameters, the data, the seed, the workload's code and the harness."""
    datasets = [known_name(name) for name in dataset_names(case, config)]
    files = files_key(_case_files(case, config))
    return content_key(case.name, case.parameters, case.sweep, datasets, config["seed"], files, _harness_state()[1])


def variant_key(spec: VariantSpec, config: Config) -> str:
    """The sources, the stored tunings, and how the variant is measured."""
    values = (config[key] for key in MEASUREMENT_KEYS)
    settings = [float(value) if isinstance(value, int) else value for value in values]  # 6 is 6.0, however it was given
    return content_key(spec.backend, spec.precision, files_key(_variant_files(spec, config)), settings)


def machine_key(backend: str, config: Config) -> str:
    """What this machine offers the back end. Nothing here starts a device."""
    found = backend_module(backend).fingerprint(config)
    if BACKENDS[backend].needs_gpu and not has_gpu(backend):  # Its variants skip, fail, or take the CPU.
        return content_key(found, config["require_gpu"], cpu_fingerprint(config))
    return content_key(found)


def result_keys(spec: VariantSpec, case_keys: Mapping[str, str], machine: str | None, config: Config) -> dict[str, str]:
    """By case."""
    variant = variant_key(spec, config)
    return {case: content_key(variant, key, machine)[:24] for case, key in case_keys.items()}


def case_keys(cases: Sequence[Case], config: Config, check_dataset: Callable[[str], None]) -> dict[str, str]:
    """By case. A bad case that was not asked for is left out, and stops nothing."""
    selected, found = selected_cases(config, cases), {}
    for case in cases:
        with suppress(*([] if case in selected else [InputError])):
            for name in dataset_names(case, config):
                check_dataset(name)
            found[case.name] = case_key(case, config)
    return found


def files_key(paths: Iterable[Path]) -> str:
    """Of the content alone, so that a folder can move."""
    return content_key([file_sha256(path) if path.is_file() else None for path in paths])


def change_times(spec: VariantSpec, cases: Sequence[Case], config: Config) -> dict[Path, int]:
    """For the user's files behind these keys. Unlike a hash, they also show an edit that was undone."""
    paths = [*_variant_files(spec, config), *(path for case in cases for path in _case_files(case, config))]
    return _change_times(paths)


def is_harness_edited() -> bool:
    """Since this process took its key. It has imported the code by then, so it cannot just start over."""
    return _change_times(_harness_files()) != _harness_state()[0]


def dataset_names(case: Case, config: Config) -> list[str]:
    return [name or config["dataset"] for name in case.instance().datasets()]


def lacks_gpu(spec: VariantSpec) -> bool:
    """Whether all that this variant can do here is to record that it needs a GPU."""
    return BACKENDS[spec.backend].needs_gpu and not spec.runs_without_gpu and not has_gpu(spec.backend)


@cache
def has_gpu(backend: str) -> bool:
    try:
        backend_module("cuda").require_gpu(backend)
    except Unsupported:
        return False
    return True


def _case_files(case: Case, config: Config) -> list[Path]:
    datasets = [source_path(name) for name in dataset_names(case, config) if not known_name(name)]
    return [*case.ladder.source_files(), *files_read(case.instance()), *case.array_files.values(), *datasets]


def _variant_files(spec: VariantSpec, config: Config) -> list[Path]:
    return [*source_files(spec), *tuning_files(spec, config)]


@cache
def _harness_files(folder: Path = PACKAGE) -> list[Path]:
    found = [path for path in sorted(folder.glob("[!.]*[!~]")) if path.name not in NOT_HARNESS]
    return [file for path in found for file in (_harness_files(path) if path.is_dir() else [path])]


@cache
def _harness_state() -> tuple[dict[Path, int], str]:
    return _change_times(_harness_files()), files_key(_harness_files())


def _change_times(paths: Iterable[Path]) -> dict[Path, int]:
    return {path: path.stat().st_ctime_ns for path in paths if path.is_file()}
