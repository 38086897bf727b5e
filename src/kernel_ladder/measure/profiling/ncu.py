"""Nsight Compute: hardware counters for each launch of a variant's kernels."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_ladder.errors import LadderError
from kernel_ladder.measure.profiling import MissingTool, require_tool
from kernel_ladder.measure.trial import Trial
from kernel_ladder.measure.worker import Worker
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec
from kernel_ladder.workloads import Problem

DURATION = "gpu__time_duration.sum"  # in nanoseconds
MAX_LAUNCHES = 24
Launch = tuple[str, dict[str, float]]  # the kernel's name, and its metrics


def profile_launches(
    spec: VariantSpec, problems: Sequence[Problem], config: Config, metrics: Sequence[str], passes: int = 1
) -> tuple[dict[str, Any], list[Launch]]:
    """The device, and the first launches of checked passes over each problem: cold caches, clocks left alone."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "ncu.csv"
        log.touch()
        launcher = [require_tool("ncu", "Nsight Compute"), "--csv", "--print-units", "base", "--log-file", str(log)]
        launcher += ["--force-overwrite", "--clock-control", "none", "--cache-control", "all"]
        launcher += ["--kernel-name", "regex:^(?!harness_)", "--launch-count", str(MAX_LAUNCHES)]
        try:
            with Worker(spec, config, [*launcher, "--metrics", ",".join(metrics)]) as worker:
                worker.open()
                device = worker.ask("build", ceilings=False)
                for problem in problems:
                    trial = Trial(worker, problem)
                    for _ in range(passes):
                        trial.run_pass()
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
        _, values = launches.setdefault(row["ID"], (row["Kernel Name"].partition("(")[0], {}))
        if row["Metric Value"] != "n/a":
            values[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    if not launches:
        said = next((line for line in lines if line.startswith(("==ERROR==", "==WARNING=="))), "it printed nothing")
        raise MissingTool(f"Nsight Compute profiled no kernel: {said}")
    return list(launches.values())
