"""Nsight Compute: hardware counters for each launch of a variant's kernels."""

import csv
from collections.abc import Sequence
from typing import Any

from kernel_ladder.errors import LadderError
from kernel_ladder.files import scratch_folder
from kernel_ladder.measure.profiling import MissingTool, require_tool
from kernel_ladder.measure.task import Task
from kernel_ladder.measure.trial import Trial
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

DURATION = "gpu__time_duration.sum"  # in nanoseconds
MAX_LAUNCHES = 24
Launch = tuple[str, dict[str, float]]  # the kernel's symbol, and its metrics


def profile_launches(
    spec: VariantSpec, tasks: Sequence[Task], config: Config, metrics: Sequence[str], passes: int = 1
) -> tuple[dict[str, Any], list[Launch]]:
    """The device with its `compiler_log`, and the first launches over each task: cold caches, clocks left alone."""
    with scratch_folder() as folder:
        log = folder / "ncu.csv"
        log.touch()
        launcher = [require_tool("ncu", "Nsight Compute"), "--csv", "--print-units", "base", "--log-file", str(log)]
        launcher += ["--force-overwrite", "--clock-control", "none", "--cache-control", "all"]
        launcher += ["--kernel-name", "regex:^(?!harness_)", "--launch-count", str(MAX_LAUNCHES)]
        launcher += ["--print-kernel-base", "mangled", "--profile-from-start", "off"]
        try:
            with Worker(spec, config, [*launcher, "--metrics", ",".join(metrics)]) as worker:
                worker.open()
                device = worker.ask("build", ceilings=False, shape=tasks[0].shape)
                for task in tasks:
                    trial = Trial(worker, task)
                    worker.ask("start_profiler")  # Work on the constants is done by now, and is not kernel time.
                    for _ in range(passes):
                        trial.run_pass()
                device |= worker.ask("compiler_log")
        except LadderError:
            require_permission(log.read_text(errors="replace"))
            raise
        return device, read_launches(log.read_text(errors="replace"))


def require_permission(printed: str) -> None:
    if "ERR_NVGPUCTRPERM" in printed:
        raise MissingTool(
            "Nsight Compute may not read this GPU's counters; run as root, or have an administrator load the "
            "driver with NVreg_RestrictProfilingToAdminUsers=0"
        )


def read_launches(printed: str) -> list[Launch]:
    require_permission(printed)
    lines = printed.splitlines()
    launches: dict[str, Launch] = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        _, values = launches.setdefault(row["ID"], (row["Kernel Name"], {}))
        if row["Metric Value"] != "n/a":
            values[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    if not launches:
        said = next((line for line in lines if line.startswith(("==ERROR==", "==WARNING=="))), "it printed nothing")
        raise MissingTool(f"Nsight Compute profiled no kernel: {said}")
    return list(launches.values())
