from types import SimpleNamespace

import pytest
from support import quick_config

from kernel_ladder.measure import sampling


@pytest.mark.parametrize(("seconds", "count"), [(1 / 32, 17), (1 / 4, 6), (5 / 8, 6), (3 / 4, 1)])
def test_sampling_runs_past_its_budget_only_where_that_gives_an_interval(seconds, count):
    taken = []
    while sampling.wants_more(taken, seconds * len(taken), budget_s=0.5, share=1, half_width_ms=0):
        taken.append(1e3 * seconds + len(taken) / 100)
    assert len(taken) == count


@pytest.mark.parametrize(
    ("kind", "median_ms", "wants_more"),
    [("cpu", 0.02, False), ("cpu", 0.2, True), ("gpu", 0.02, True), ("gpu", 0.0005, False)],
)
def test_a_very_short_time_needs_no_tighter_interval_than_a_longer_one(kind, median_ms, wants_more):
    sampler = sampling.Sampler(SimpleNamespace(), quick_config(), kind, {})
    assert sampler.wants_more([median_ms * share for share in (0.95, 1, 1.05)] * 7, spent_s=0) == wants_more
