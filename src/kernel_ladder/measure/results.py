"""From a measurement to a result: its statistics, its physical limit and its flags."""

from typing import Any

from kernel_ladder.errors import WrongResult
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.sampling import Measurement
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing


def fill_in(result: Result, measurement: Measurement, facts: dict[str, Any]) -> None:
    trial, passes = measurement.trial, measurement.passes
    task, precision = trial.task, trial.worker.spec.precision
    result.kernel = Timing.of(measurement.kernel_ms)
    result.compute = Timing.of(measurement.compute_ms or measurement.timed_ms)
    result.end_to_end = Timing.of(measurement.end_to_end_ms)
    result.transfer = Timing.of([0.0 if trial.in_place else one.transfer_ms for one in passes])
    if trial.stages & {"pack", "prepare"}:
        result.preparation = Timing.of([one.pack_ms + one.prepare_ms for one in passes])
    result.constants_ms, result.first_call_ms = trial.constants_ms, measurement.first_call_ms
    result.score = {name: value for name, value in measurement.curve[-1].items() if name != "round"}
    result.curve = measurement.curve if task.checkpoints else []
    result.flops, result.bytes = task.flops or None, task.least_bytes(precision)
    result.conditions, result.disturbed = measurement.conditions, measurement.disturbed
    result.timeline = measurement.timeline
    result.flags += _flags(result.kernel, measurement)

    limits = facts.get("limits")
    if limits:
        gflops = limits["gflops"].get(precision)
        if gflops or not task.flops:
            result.limit_ms = least_ms(task.flops, result.bytes, gflops, limits["gb_s"])
        # The last writes may still be in the cache when the clock stops.
        moved = result.bytes - limits["cache_bytes"] if task.states_bytes else 0
        impossible_ms = least_ms(task.flops, moved, gflops, limits["gb_s"])
    else:
        impossible_ms = least_ms(task.flops, 0, facts.get("bound_gflops"), None)
    if result.kernel.median_ms < impossible_ms:
        raise WrongResult(
            f"{result.kernel.median_ms:.3g} ms is faster than the device can do this work in {precision} "
            f"({impossible_ms:.3g} ms at its physical limit)"
        )


def least_ms(flops: float, nbytes: float, gflops: float | None, gb_s: float | None) -> float:
    return max(flops / gflops if gflops else 0.0, nbytes / gb_s if gb_s else 0.0) / 1e6


def _flags(kernel: Timing, measurement: Measurement) -> list[str]:
    flags = []
    if len(kernel.samples_ms) < ENOUGH_SAMPLES:
        flags.append(f"few samples: {len(kernel.samples_ms)} fitted the time budget, so the interval is their range")
    if throttled := measurement.conditions.get("throttled"):
        flags.append(f"throttled: {', '.join(throttled)}")
    if measurement.disturbed:
        flags.append(f"disturbed: {measurement.disturbed}, so this time is no evidence")
    return flags
