import numpy as np
import pytest
from scipy.stats import quantile_test

from kernel_ladder.measure.statistics import Timing


@pytest.mark.parametrize("count", [6, 9, 15, 100])
def test_the_interval_is_the_exact_one_for_a_median(count):
    timing = Timing.of(np.random.default_rng(count).lognormal(size=count))
    assert (timing.low_ms, timing.high_ms) == tuple(quantile_test(timing.samples_ms).confidence_interval(0.95))


def test_few_samples_give_their_range_and_are_never_tight():
    assert Timing.of([2, 1, 4]) == Timing(2, 1, 4, [2, 1, 4])
    assert not Timing.of([1] * 5).is_tight(0.01)
    assert Timing.of([1] * 6).is_tight(0.01)
