"""From counters and the compiler's report to a few words on what limits each kernel."""

import re
from dataclasses import dataclass
from statistics import median

from kernel_ladder.backends.cuda.entries import short_name
from kernel_ladder.measure.profiling.ncu import DURATION, Launch

REGISTERS = "launch__registers_per_thread"
BLOCKS = "launch__grid_size"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
MEMORY = "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed"
DRAM = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
COMPUTE = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
METRICS = (DURATION, REGISTERS, BLOCKS, OCCUPANCY, MEMORY, DRAM, COMPUTE)
# A unit that is busy for this share of the time is what the kernel waits for.
BUSY = 0.6
FULL_GRID = 0.9  # blocks for each multiprocessor, from which the idle ones explain little
SPILLS = re.compile(r"Function properties for (\S+)\s+\d+ bytes stack frame, (\d+) bytes spill stores")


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


def summarise(launches: list[Launch], compiler_log: str, multiprocessors: int) -> list[KernelProfile]:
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
        return f"limited by latency: {blocks} block{'s' * (blocks > 1)} for {multiprocessors} multiprocessors"
    if typical[DURATION] < 10_000:
        return "too short to fill the GPU: starting and ending take much of its time"
    if occupancy < 0.3:
        return "limited by latency: few warps are resident to hide it"
    return "limited by latency: warps wait on loads, barriers or each other"
