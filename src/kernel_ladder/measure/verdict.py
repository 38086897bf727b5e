"""The one rule for faster, slower or tie. docs/measurement.md gives the method."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp, hypot, log
from typing import Literal, NamedTuple

from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import ENOUGH_SAMPLES, Timing

Verdict = Literal["faster", "slower", "tie", "no evidence"]
Clock = Literal["kernel", "with_transfers"]

# One run's samples share a process, a memory layout and a clock state, so their interval cannot show how far the
# median moves in the next. This allows for that: a share of the time, and a few clock ticks in ms. Interleaved
# samples share the machine's state, and differ only by process.
DRIFT = {
    ("gpu", "apart"): (0.05, 0.0005),
    ("gpu", "interleaved"): (0.015, 0.0002),
    ("other", "apart"): (0.15, 0.005),
    ("other", "interleaved"): (0.04, 0.005),
}
# Transfers cross the host's memory and are timed by its clock.
TRANSFER_DRIFT = (0.15, 0.005)
# A handful of samples can lie close together by luck, and one has no interval at all.
FEW_SAMPLES_DRIFT = 0.5
# On a CPU, one process can be a tenth slower than another of the same program, from where its pages lie in the cache.
# So a difference gets further rounds until its interval clears this share, divided by the square of the rounds so far.
CLEAR_AT_ONCE, MOST_ROUNDS = 0.5, 8

PACE_CHANGED = "the core's own speed changed by enough to explain the difference"


class Ratio(NamedTuple):
    """One time over another, with the interval in which a second run should find it."""

    value: float
    low: float
    high: float

    @property
    def is_tie(self) -> bool:
        return self.low <= 1 <= self.high


def verdict(one: Result, other: Result, clock: Clock = "kernel", drift: float | None = None) -> Verdict:
    """What `one` is, against `other`."""
    if not (is_evidence(one) and is_evidence(other)):
        return "no evidence"
    ratio = time_ratio(one, other, clock, drift)
    if ratio.is_tie:
        return "tie"
    pace = _pace_ratio(one, other)
    if ratio.value > 1:
        return "slower" if ratio.low > pace else "no evidence"
    return "faster" if ratio.high < pace else "no evidence"


def is_evidence(result: Result) -> bool:
    return result.kernel is not None and not result.disturbed


def time_ratio(one: Result, other: Result, clock: Clock = "kernel", drift: float | None = None) -> Ratio:
    """`one`'s time over `other`'s. Independent errors add in quadrature, on a logarithmic scale.

    `drift` replaces the share of the time that is allowed for it.
    """
    top, bottom = getattr(one, clock), getattr(other, clock)
    is_interleaved = _were_interleaved(one, other)
    kind = "gpu" if one.device_kind == other.device_kind == "gpu" else "other"
    share, ticks_ms = DRIFT[kind, "interleaved" if is_interleaved else "apart"]
    if clock == "with_transfers":
        share, ticks_ms = TRANSFER_DRIFT
    between = log(1 + (share if drift is None else drift) + ticks_ms / min(top.median_ms, bottom.median_ms))
    if min(len(result.kernel.samples_ms) for result in (one, other) if result.kernel) < ENOUGH_SAMPLES:
        between = hypot(between, log(1 + FEW_SAMPLES_DRIFT))
    if is_interleaved and clock == "kernel" and one.process_medians_ms:
        top, bottom = _paired(one.process_medians_ms, other.process_medians_ms)
    elif is_interleaved and len(top.samples_ms) == len(bottom.samples_ms) >= ENOUGH_SAMPLES:
        top, bottom = _paired(top.samples_ms, bottom.samples_ms)
    down = hypot(log(top.median_ms / top.low_ms), log(bottom.high_ms / bottom.median_ms), between)
    up = hypot(log(top.high_ms / top.median_ms), log(bottom.median_ms / bottom.low_ms), between)
    value = top.median_ms / bottom.median_ms
    return Ratio(value, value * exp(-down), value * exp(up))


def places(results: Sequence[Result], clock: Clock = "kernel") -> list[int | None]:
    """Each result's rank: one more than the number that are faster than it. None where it gives no evidence."""
    return [
        1 + sum(verdict(other, one, clock) == "faster" for other in results) if is_evidence(one) else None
        for one in results
    ]


def _pace_ratio(one: Result, other: Result) -> float:
    """How much slower its core ran for `one` than for `other`, or 1 where that is unknown or cancels."""
    own_ms, other_ms = (result.conditions.get("pace_ms") for result in (one, other))
    is_apart = one.device == other.device and not _were_interleaved(one, other)
    return own_ms / other_ms if own_ms and other_ms and is_apart else 1


def _were_interleaved(one: Result, other: Result) -> bool:
    return bool(one.interleaved) and one.interleaved == other.interleaved


def _paired(own_ms: Sequence[float], other_ms: Sequence[float]) -> tuple[Timing, Timing]:
    """The ratios of neighbours, over 1. Whatever slowed one time slowed its neighbour too, and cancels."""
    return Timing.of([mine / theirs for mine, theirs in zip(own_ms, other_ms, strict=False)]), Timing.of([1.0])


def in_doubt(one: Result, other: Result) -> bool:
    """Whether two interleaved results differ by so little that their processes may be the cause."""
    rounds = len(one.process_medians_ms) or 1
    if rounds >= MOST_ROUNDS or not (is_evidence(one) and is_evidence(other)):
        return False
    ratio, is_on_gpu = time_ratio(one, other), one.device_kind == other.device_kind == "gpu"
    return not is_on_gpu and 1 < max(ratio.low, 1 / ratio.high) < 1 + CLEAR_AT_ONCE / rounds**2


def pooled(earlier: Result, again: Result) -> Result:
    assert earlier.kernel is not None
    assert again.kernel is not None
    return replace(
        earlier,
        kernel=Timing.of([*earlier.kernel.samples_ms, *again.kernel.samples_ms]),
        process_medians_ms=[*(earlier.process_medians_ms or [earlier.kernel.median_ms]), again.kernel.median_ms],
        disturbed=earlier.disturbed or again.disturbed,
        flags=list(dict.fromkeys([*earlier.flags, *again.flags])),
    )


def slowed(result: Result, factor: float) -> Result:
    """As if it took `factor` times as long."""

    def scaled(timing: Timing | None) -> Timing | None:
        if timing is None:
            return None
        times = (timing.median_ms, timing.low_ms, timing.high_ms, *timing.samples_ms)
        median_ms, low_ms, high_ms, *samples_ms = (ms * factor for ms in times)
        return Timing(median_ms, low_ms, high_ms, samples_ms)

    medians_ms = [ms * factor for ms in result.process_medians_ms]
    return replace(
        result, kernel=scaled(result.kernel), transfer=scaled(result.transfer), process_medians_ms=medians_ms
    )
