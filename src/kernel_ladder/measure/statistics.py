"""A median with its 95% interval."""

from collections.abc import Sequence
from dataclasses import dataclass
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
        from scipy.special import bdtr

        kept = [float(f"{sample:.6g}") for sample in samples]
        ordered, count = sorted(kept), len(kept)
        # The number of samples below the true median is binomial, whatever their distribution.
        trimmed = max(0, int((bdtr(range(count), count, 0.5) <= 0.025).sum()) - 1)
        return cls(median(ordered), ordered[trimmed], ordered[-1 - trimmed], kept)

    def is_tight(self, half_width: float) -> bool:
        return len(self.samples_ms) >= ENOUGH_SAMPLES and self.high_ms - self.low_ms <= 2 * half_width * self.median_ms

    def ties_with(self, other: "Timing") -> bool:
        return self.low_ms <= other.high_ms and other.low_ms <= self.high_ms
