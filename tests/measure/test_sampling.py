import pytest

from kernel_ladder.measure import sampling


@pytest.mark.parametrize(("seconds", "count"), [(1 / 32, 17), (1 / 4, 6), (5 / 8, 6), (3 / 4, 1)])
def test_sampling_runs_past_its_budget_only_where_that_gives_an_interval(monkeypatch, seconds, count):
    taken = []
    monkeypatch.setattr(sampling, "monotonic", lambda: seconds * len(taken))

    def take():
        taken.append(1e3 * seconds + len(taken) / 100)

    sampling._repeat(take, lambda: taken, begun=0, budget_s=0.5, share=1, target=0)
    assert len(taken) == count
