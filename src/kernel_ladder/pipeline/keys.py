"""All that a timed result depends on, as hashes. A result is timed again when its key changes, and only then."""

from functools import cache
from pathlib import Path

from kernel_ladder.data.known import known_name
from kernel_ladder.data.locations import source_path, user_path
from kernel_ladder.files import content_key, file_sha256
from kernel_ladder.paths import PACKAGE
from kernel_ladder.spec.backend_table import BACKENDS
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.sources import source_hash
from kernel_ladder.spec.variants import VariantSpec
from kernel_ladder.workloads import problem_class

MEASUREMENT_KEYS = ("time_budget_s", "target_interval", "pass_budget_s", "guard_bytes")
GENERATED = ("celsius", "random")  # values of a `dataset` parameter that name no files


def dataset_of(case: Case, config: Config) -> str | None:
    """The dataset that the data stage must make for this case, if any."""
    if "dataset" not in case.parameters or case.parameters.get("input"):
        return None
    name = case.parameters["dataset"] or config["dataset"]
    return None if name.casefold() in GENERATED else name


def case_key(case: Case, config: Config) -> str:
    """The parameters, the files that they name, the dataset, the seed and the workload's code."""
    named = (user_path(value) for key, value in case.parameters.items() if isinstance(value, str) and key != "dataset")
    files = [path for path in named if path.is_file()]
    dataset = dataset_of(case, config)
    if dataset and not known_name(dataset):
        files.append(source_path(dataset))
    return content_key(
        case.parameters,
        dataset and known_name(dataset),
        config["seed"],
        [file_sha256(path) if path.is_file() else None for path in files],
        _workload_key(case.workload),
    )


def variant_key(spec: VariantSpec, config: Config) -> str:
    """The sources, the stored tunings, and how the variant is measured."""
    models = sorted(Path(config["tuning_dir"]).glob("*")) if spec.tune else []
    tunings = [model / spec.workload / f"{spec.name}.json" for model in models]
    return content_key(
        source_hash(spec),
        [file_sha256(path) for path in tunings if path.is_file()],
        [config[key] for key in MEASUREMENT_KEYS],
        _harness_key(spec.backend),
    )


@cache
def _workload_key(workload: str) -> str:
    files = [*problem_class(workload).source_files(), PACKAGE / "spec" / "elementwise.py"]
    return content_key([file_sha256(path) for path in files])


@cache
def _harness_key(backend: str) -> str:
    module = BACKENDS[backend].module
    patterns = [
        "measure/*.py",
        "backends/base.py",
        "backends/host_arrays.py",
        f"backends/{module}.py",
        f"backends/{module}/*.*",
    ]
    patterns.append("backends/cuda/*.*" if BACKENDS[backend].needs_gpu else "backends/cpu.py")
    return content_key([file_sha256(path) for pattern in patterns for path in sorted(PACKAGE.glob(pattern))])
