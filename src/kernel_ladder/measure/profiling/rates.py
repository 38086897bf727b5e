"""A CPU variant's rates beside the ceilings that were measured on as many threads."""

from dataclasses import dataclass

from kernel_ladder.errors import LadderError
from kernel_ladder.measure.profiling.kernels import BUSY
from kernel_ladder.measure.runner import Options, run_variant
from kernel_ladder.measure.task import Task
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


@dataclass(frozen=True)
class Rate:
    """Shares are fractions of a ceiling. There is none of arithmetic for a workload that states no `flops`."""

    name: str
    time_ms: float
    threads: int
    gb_s: float
    gflops: float | None
    memory_share: float
    compute_share: float | None
    verdict: str


def against_ceilings(spec: VariantSpec, task: Task, config: Config) -> tuple[str, Rate]:
    """The device's name, and the rate of a checked run on it."""
    record = run_variant(spec, [task.case], config, Options(ceilings=True, make_task=lambda *_: task))
    result = record.worst
    if result.kernel is None:
        raise LadderError(f"{spec.name} was not timed ({result.status}): {result.reason}")
    facts, time_ms = record.devices[result.device], result.kernel.median_ms
    gb_s, gflops = (result.bytes or 0) / time_ms / 1e6, result.flops / time_ms / 1e6 if result.flops else None
    memory = gb_s / facts["ceilings"]["copy_gb_s"]
    compute = gflops / facts["ceilings"]["fp32_gflops"] if gflops else None
    verdict = f"no verdict, as {result.disturbed}" if result.disturbed else limit(memory, compute)
    return result.device, Rate(spec.name, time_ms, facts["threads"], gb_s, gflops, memory, compute, verdict)


def limit(memory: float, compute: float | None) -> str:
    if max(memory, compute or 0) >= BUSY:
        return "limited by memory" if memory >= (compute or 0) else "limited by arithmetic"
    if compute is None:
        return "not limited by memory; give the workload `flops` to see its share of the arithmetic"
    return "far from both ceilings: look for scalar loops, sums that wait on each other, and data read again"
