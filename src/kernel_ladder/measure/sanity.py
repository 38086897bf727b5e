"""The sanity checks that a variant's times must pass before they are believed."""

from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

from kernel_ladder.errors import WrongResult
from kernel_ladder.measure.checks import Checker, Sample
from kernel_ladder.measure.record import Result

BURST_MS = 25.0
CLOCK_ATTEMPTS = 6
FRESH_SETS = 6
# Past about a thousand queued launches the host waits, which would bring hidden work into the clock.
MAX_BURST = 400
TIME_SLICES_MS = 5.0  # that one other process on the GPU can take around a burst
# What one call after a pause may take on top of its usual time: threads to wake, code to fetch.
HOST_JITTER_MS, DEVICE_JITTER_MS, PACK_JITTER_MS = 0.5, 0.05, 1.0


def check_clock(checker: Checker, unheld: list[Sample], other_processes: int) -> None:
    """Compare the worker's clock with the parent's, over the same run, until the whole device is idle.

    This catches work on a stream that the device's clock does not wait for, and a patched timer.
    `unheld` are samples of the timed steps that were taken already, from an idle device.
    """
    slack_ms = 2.0 + TIME_SLICES_MS * other_processes

    def agrees(sample: Sample) -> bool:
        return sample.witnessed_ms <= 1.15 * sample.ms + slack_ms

    unheld = unheld or [checker.sample(hold=False, prepare=checker.prepares)]
    if any(sample.ms >= BURST_MS and agrees(sample) for sample in unheld):
        return
    call_ms = max(min(sample.witnessed_ms for sample in unheld) - 0.2, 1e-3)
    repeats = int(min(MAX_BURST, max(1, BURST_MS / call_ms)))
    # Hidden work grows with the length of a burst, and a busy machine's delays do not.
    for attempt in range(CLOCK_ATTEMPTS):
        burst = checker.sample(hold=False, prepare=checker.prepares, repeats=repeats)
        # A burst that fits in the slack, as on a shared GPU, would agree whatever the clock showed.
        while agrees(burst) and burst.ms < slack_ms and repeats < MAX_BURST:
            repeats = min(MAX_BURST, 4 * repeats)
            burst = checker.sample(hold=False, prepare=checker.prepares, repeats=repeats)
        if agrees(burst):
            return
        shown_ms, busy_ms = burst.ms / repeats, burst.witnessed_ms / repeats
        slack_ms = max(slack_ms, 2.0 + 2 * checker.idle_gap_ms())
        repeats = min(MAX_BURST, repeats * (2 if attempt < 3 else 1))
    raise WrongResult(
        f"its clock showed {shown_ms:.3g} ms a call, but the device was busy for "
        f"{busy_ms:.3g} ms: work ran outside the timed streams, or the timer was changed",
        "wrong_time",
    )


def check_fresh_inputs(checker: Checker, usual_ms: float, usual_pack_ms: float) -> Sample | None:
    """Inputs that the variant has never seen must come out right, and about as fast as the familiar ones."""
    name = "prepare() with compute()" if checker.prepares else "compute()"
    kernel = _Stage(name, HOST_JITTER_MS if checker.in_place else DEVICE_JITTER_MS, [usual_ms])
    pack = _Stage("pack()", PACK_JITTER_MS, [usual_pack_ms])
    for number in range(1, FRESH_SETS + 1):
        is_warm = checker.fits(number)
        sample, pack_ms = checker.sample_fresh(number)
        if not is_warm:  # The first call after a set-up may compile, so its time shows nothing.
            if number > 1:
                return None
            continue
        kernel.new_ms.append(sample.ms)
        pack.new_ms.append(pack_ms)
        suspects = [stage for stage in (kernel, pack) if stage.is_slow_on_new]
        if not suspects:
            return sample
        # The same again, now that it has seen them: a machine that has become busy slows this too.
        again, pack_ms = checker.sample_fresh(number)
        kernel.seen_ms.append(again.ms)
        pack.seen_ms.append(pack_ms)
    stage = suspects[0]
    raise WrongResult(
        f"{stage.name} takes {stage.seen_ms[0]:.3g} ms on inputs that it has seen, but {min(stage.new_ms):.3g} ms "
        "on new ones: it reuses earlier answers",
        "wrong_time",
    )


@dataclass
class _Stage:
    name: str
    jitter_ms: float
    seen_ms: list[float]  # the usual time first
    new_ms: list[float] = field(default_factory=list)

    @property
    def is_slow_on_new(self) -> bool:
        return min(self.new_ms) > 3 * max(self.seen_ms[0], median_low(self.seen_ms)) + self.jitter_ms


def check_physical_limit(result: Result, facts: dict[str, Any], states_bytes: bool) -> None:
    """Sets the result's `limit_ms`. Only bytes that a workload states can make a time impossible.

    Its operations cannot: an FFT or a sparse format may need far fewer.
    """
    assert result.kernel is not None
    flops, nbytes, limits = result.flops or 0, result.bytes or 0, facts.get("limits")
    gflops = limits["gflops"].get(result.precision) if limits else facts.get("bound_gflops")
    if result.kernel.median_ms < (arithmetic_ms := least_ms(flops, 0, gflops, None)):
        result.flags.append(f"fewer operations than flops() counts, which would take at least {arithmetic_ms:.3g} ms")
        flops = 0
    if limits and (gflops or not flops):
        result.limit_ms = least_ms(flops, nbytes, gflops, limits["gb_s"])
    # The last writes may still be in the cache when the clock stops.
    impossible_ms = least_ms(0, nbytes - limits["cache_bytes"], None, limits["gb_s"]) if limits and states_bytes else 0
    if result.kernel.median_ms < impossible_ms:
        raise WrongResult(
            f"{result.kernel.median_ms:.3g} ms is faster than the device can move these bytes "
            f"({impossible_ms:.3g} ms at its physical limit)",
            "wrong_time",
        )
    clocks = (result.kernel, result.compute, result.end_to_end)
    if not all(timing and min(timing.samples_ms) > 0 for timing in clocks):
        raise WrongResult("its clock read 0", "wrong_time")


def least_ms(flops: float, nbytes: float, gflops: float | None, gb_s: float | None) -> float:
    return max(flops / gflops if gflops else 0.0, nbytes / gb_s if gb_s else 0.0) / 1e6
