"""From a measurement to a result: its statistics, its physical limit and its flags."""

from typing import Any

from kernel_ladder.errors import WrongResult
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sampling import Measurement
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing
from kernel_ladder.measure.trial import Trial

BUSY_CORES = 0.5


def fill_in(result: Result, trial: Trial, measurement: Measurement, facts: dict[str, Any]) -> None:
    problem, precision = trial.problem, trial.worker.spec.precision
    result.data_sha256 = problem.data_sha256
    result.compute = Timing.of(measurement.compute_ms)
    result.end_to_end = Timing.of(measurement.end_to_end_ms)
    result.transfer = Timing.of([0.0 if trial.in_place else one.transfer_ms for one in measurement.passes])
    if trial.prepares:
        result.preparation = Timing.of([one.preparation_ms for one in measurement.passes])
    result.first_call_ms = measurement.first_call_ms
    result.score = {name: value for name, value in measurement.curve[-1].items() if name != "round"}
    result.curve = measurement.curve if problem.iterated else []
    result.flops, result.bytes = float(problem.flops), float(problem.least_bytes(precision))
    result.conditions = measurement.conditions
    result.flags = _flags(result.compute, measurement.conditions)

    limits = facts.get("limits")
    if limits:
        result.limit_ms = least_ms(result.flops, result.bytes, limits["gflops"].get(precision), limits["gb_s"])
        # The last writes may still be in the cache when the clock stops.
        moved = result.bytes - limits["cache_bytes"]
        impossible_ms = least_ms(result.flops, moved, limits["gflops"].get(precision), limits["gb_s"])
    else:
        impossible_ms = least_ms(result.flops, 0, facts.get("bound_gflops"), None)
    if result.compute.median_ms < impossible_ms:
        raise WrongResult(
            f"{result.compute.median_ms:.3g} ms is faster than the device can do this work in {precision} "
            f"({impossible_ms:.3g} ms at its physical limit)"
        )


def least_ms(flops: float, nbytes: float, gflops: float | None, gb_s: float | None) -> float:
    return max(flops / gflops if gflops else 0.0, nbytes / gb_s if gb_s else 0.0) / 1e6


def _flags(compute: Timing, conditions: dict[str, Any]) -> list[str]:
    flags = []
    if len(compute.samples_ms) < ENOUGH_SAMPLES:
        flags.append(f"few samples: {len(compute.samples_ms)} fitted the time budget, so the interval is their range")
    if conditions.get("throttled"):
        flags.append(f"throttled: {', '.join(conditions['throttled'])}")
    if conditions.get("other_processes"):
        flags.append(f"contention: {conditions['other_processes']} other process(es) on the GPU")
    if conditions.get("other_cpu_cores", 0) > BUSY_CORES:
        flags.append(f"contention: other programs kept {conditions['other_cpu_cores']:.1f} CPU cores busy")
    return flags
