"""Rivals on a CPU, timed in new processes until a small difference has shown in each, or has gone.

One process can be a tenth slower than another of the same program, from where its pages happen to lie in the cache.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from kernel_ladder.measure.record import Record, Result
from kernel_ladder.measure.runner import Options, run_rivals
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import is_evidence, time_ratio
from kernel_ladder.spec.cases import Case
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

MOST_ROUNDS = 8
# A difference needs no further round once its interval clears this share, divided by the square of the rounds so far.
CLEAR_AT_ONCE = 0.5


def run_rounds(
    specs: Sequence[VariantSpec], case: Case, config: Config, options: Sequence[Options], first_decides: bool = False
) -> list[Record]:
    """As `run_rivals`. With `first_decides`, the others are not set against each other."""
    records = run_rivals(specs, case, config, options, first_decides)
    timed = [place for place, record in enumerate(records) if record.worst.kernel]

    def is_open() -> bool:
        pairs = (pair for pair in combinations(timed, 2) if pair[0] == 0 or not first_decides)
        return any(in_doubt(records[one].worst, records[other].worst) for one, other in pairs)

    while is_open():
        again = run_rivals([specs[place] for place in timed], case, config, [options[place] for place in timed])
        if not all(record.worst.kernel for record in again):
            for place, record in zip(timed, again, strict=True):
                records[place] = records[place] if record.worst.kernel else record
            break
        for place, record in zip(timed, again, strict=True):
            records[place].results = [pooled(records[place].worst, record.worst)]
    return records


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
