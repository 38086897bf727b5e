"""Nsight Compute's counters for a variant's kernels, and a few words on what limits each."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from kernel_ladder.backends.cuda.entries import short_name
from kernel_ladder.config import Config
from kernel_ladder.errors import LadderError, Unsupported
from kernel_ladder.files import scratch_folder
from kernel_ladder.measure.checks import Checker
from kernel_ladder.measure.engine import Engine
from kernel_ladder.measure.executor import Executor
from kernel_ladder.measure.turns import Turns
from kernel_ladder.measure.worker import Worker
from kernel_ladder.profile import MissingTool, require_tool
from kernel_ladder.variant.spec import VariantSpec
from kernel_ladder.variant.tuning import tuned
from kernel_ladder.workload.oracle import Oracle

DURATION = "gpu__time_duration.sum"  # in nanoseconds
MAX_LAUNCHES = 24
ProfiledLaunch = tuple[str, dict[str, float]]  # the kernel's symbol, and its metrics
REGISTERS = "launch__registers_per_thread"
BLOCKS = "launch__grid_size"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
DRAM = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
METRICS = (DURATION, REGISTERS, BLOCKS, OCCUPANCY, MEMORY, DRAM, COMPUTE)
# A unit that is busy for this share of the time is what the kernel waits for.
BUSY = 0.6
FULL_GRID = 0.9  # blocks for each SM, from which the idle ones explain little
SPILLS = re.compile(r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores")


def profile_launches(
    spec: VariantSpec, oracles: Sequence[Oracle], config: Config, metrics: Sequence[str], passes: int = 1
) -> tuple[dict[str, Any], list[ProfiledLaunch]]:
    """The device with its `compiler_log`, and the first launches over each oracle: cold caches, clocks left alone."""
    with Engine(config).turns([spec], [oracle.case for oracle in oracles]) as turns, scratch_folder() as folder:
        for oracle in oracles:
            oracle.prefetch(spec.precision)
        log = folder / "ncu.csv"
        log.touch()
        launcher = [require_tool("ncu", "Nsight Compute"), "--csv", "--print-units", "base", "--log-file", str(log)]
        launcher += ["--force-overwrite", "--clock-control", "none", "--cache-control", "all"]
        launcher += ["--kernel-name", "regex:^(?!harness_)", "--launch-count", str(MAX_LAUNCHES)]
        launcher += ["--print-kernel-base", "mangled", "--profile-from-start", "off"]
        try:
            with Worker(spec, config, tool=[*launcher, "--metrics", ",".join(metrics)], turns=turns) as worker:
                device = _run_passes(worker, turns, oracles, config, passes)
        except LadderError:
            require_permission(log.read_text(errors="replace"))
            raise
        return device, read_launches(log.read_text(errors="replace"))


def _run_passes(worker: Worker, turns: Turns, oracles: Sequence[Oracle], config: Config, passes: int) -> dict[str, Any]:
    """Checked passes over each oracle that the variant takes, for a tool to watch. Returns the device's facts."""
    name, declined = worker.open().name, []
    facts = worker.build(tuned(worker.spec, name, config, oracles[0].shape).defines)
    for oracle in oracles:
        try:
            checker = Checker(worker, oracle)
        except Unsupported as error:
            declined.append(error)
            continue
        turns.time(on_gpu=True)
        worker.ask(Executor.start_profiler)  # Work on the constants is done by now, and is not kernel time.
        for _ in range(passes):
            checker.run_pass()
    if len(declined) == len(oracles):
        raise declined[0]
    return {**facts, "name": name, "compiler_log": worker.ask(Executor.compiler_log)}


def require_permission(printed: str) -> None:
    if "ERR_NVGPUCTRPERM" in printed:
        raise MissingTool(
            "Nsight Compute may not read this GPU's counters; run as root, or have an administrator load the "
            "driver with NVreg_RestrictProfilingToAdminUsers=0"
        )


def read_launches(printed: str) -> list[ProfiledLaunch]:
    require_permission(printed)
    lines = printed.splitlines()
    launches: dict[str, ProfiledLaunch] = {}
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        _, values = launches.setdefault(row["ID"], (row["Kernel Name"], {}))
        if row["Metric Value"] != "n/a":
            values[row["Metric Name"]] = float(row["Metric Value"].replace(",", ""))
    if not launches:
        said = next((line for line in lines if line.startswith(("==ERROR==", "==WARNING=="))), "it printed nothing")
        raise MissingTool(f"Nsight Compute profiled no kernel: {said}")
    return list(launches.values())


@dataclass(frozen=True)
class KernelProfile:
    """Medians over the profiled launches. Shares are fractions of the unit's ceiling."""

    name: str
    launches: int
    time_ms: float
    registers: int
    spill_bytes: int
    occupancy: float
    memory_share: float
    compute_share: float
    verdict: str


def summarise(launches: list[ProfiledLaunch], compiler_log: str, multiprocessors: int) -> list[KernelProfile]:
    spills = {name: int(count) for name, count in SPILLS.findall(compiler_log)}
    profiles = []
    for name in dict.fromkeys(name for name, _ in launches):
        own = [values for other, values in launches if other == name]
        typical = {metric: median(values.get(metric, 0.0) for values in own) for metric in METRICS}
        spilled = spills.get(name, 0)
        profiles.append(
            KernelProfile(
                short_name(name),
                len(own),
                typical[DURATION] / 1e6,
                int(typical[REGISTERS]),
                spilled,
                typical[OCCUPANCY] / 100,
                typical[MEMORY] / 100,
                typical[COMPUTE] / 100,
                _limit(typical, multiprocessors) + ("; it spills registers" if spilled else ""),
            )
        )
    return profiles


def _limit(typical: dict[str, float], multiprocessors: int) -> str:
    memory, dram, compute, occupancy = (typical[metric] / 100 for metric in (MEMORY, DRAM, COMPUTE, OCCUPANCY))
    # Loads and stores count on both sides, so a near tie is the memory system's.
    if memory >= max(BUSY, compute - 0.02):
        return "limited by device memory" if dram >= memory - 0.02 else "limited by cache or shared-memory traffic"
    if compute >= BUSY:
        return "limited by arithmetic"
    if (blocks := round(typical[BLOCKS])) < FULL_GRID * multiprocessors:
        return f"limited by latency: {blocks} block{'s' * (blocks > 1)} for {multiprocessors} SMs"
    if typical[DURATION] < 10_000:
        return "too short to fill the GPU: starting and ending take much of its time"
    if occupancy < 0.3:
        return "limited by latency: few warps are resident to hide it"
    return "limited by latency: warps wait on loads, barriers or each other"
