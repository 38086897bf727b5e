"""A median with its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from math import comb
from statistics import median

# The fewest samples whose smallest and largest hold the median with 95% confidence.
ENOUGH_SAMPLES = 6


@dataclass(frozen=True)
class Timing:
    """With fewer than ENOUGH_SAMPLES, the interval is the samples' range, and its confidence is below 95%."""

    median_ms: float
    low_ms: float
    high_ms: float
    samples_ms: list[float]

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        kept = [float(f"{sample:.6g}") for sample in samples]
        ordered, trimmed = sorted(kept), _outside_interval(len(kept))
        return cls(median(ordered), ordered[trimmed], ordered[-1 - trimmed], kept)

    def __add__(self, other: "Timing") -> "Timing":
        """One stage after another: the sums of their medians and of their intervals' ends."""
        return Timing(self.median_ms + other.median_ms, self.low_ms + other.low_ms, self.high_ms + other.high_ms, [])

    def is_tight(self, half_width_ms: float) -> bool:
        return len(self.samples_ms) >= ENOUGH_SAMPLES and self.high_ms - self.low_ms <= 2 * half_width_ms


NO_TIME = Timing(0.0, 0.0, 0.0, [])


@cache
def _outside_interval(count: int) -> int:
    """How many samples lie beyond each end. SciPy gives the same, but every job would wait for its import."""
    # The number of samples below the true median is binomial, whatever their distribution. Each tail gets 1 in 40.
    ways = accumulate(comb(count, below) for below in range(count + 1))
    return max(0, next(below for below, total in enumerate(ways) if 40 * total > 2**count) - 1)
