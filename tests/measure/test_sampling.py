import pytest

from kernel_ladder.measure import sampling


@pytest.mark.parametrize(("seconds", "count"), [(1 / 32, 17), (1 / 4, 6), (5 / 8, 6), (3 / 4, 1)])
def test_sampling_runs_past_its_budget_only_where_that_gives_an_interval(seconds, count):
    taken = []
    while sampling.wants_more(taken, seconds * len(taken), budget_s=0.5, share=1, target=0):
        taken.append(1e3 * seconds + len(taken) / 100)
    assert len(taken) == count
