import pytest
from grading_support import timed

from kernel_ladder.grading.assignment import Faster, Ranking
from kernel_ladder.grading.ranking import close_groups, rank
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import Timing
from kernel_ladder.measure.verdict import slowed, verdict


def ranked(times, floor=None, **keys):
    part = Ranking(name="Speed", case="case", **{"points": 100, "last": 60, **keys})
    results = {name: one if isinstance(one, Result) else timed(one) for name, one in times.items()}
    above = [name for name, result in results.items() if floor and verdict(result, timed(floor)) == "faster"]
    places = rank(results, part, floor and timed(floor), above)
    return {name: (place.rank, place.points) for name, place in places.items()}


@pytest.mark.parametrize(
    ("by", "points"),
    [("rank", [100, 86.67, 73.33, 60]), ("time", [100, 99.64, 96.04, 60]), ("log_time", [100, 86.67, 73.33, 60])],
)
def test_each_scale(by, points):
    found = ranked({"d": 1000, "a": 1, "c": 100, "b": 10}, by=by)
    assert list(found.items()) == list(zip("abcd", enumerate(points, 1), strict=True))


def test_a_straggler_flattens_the_scale_of_time_unless_there_is_a_floor():
    times = {"a": 1, "b": 2, "straggler": 1001}
    assert ranked(times, by="time")["b"] == (2, 99.96)
    assert ranked(times, by="time", floor=5) == {"a": (1, 100), "b": (2, 90), "straggler": (3, 60)}
    assert ranked(times, by="rank")["b"] == (2, 80)


def test_a_lone_slow_kernel_gets_the_last_places_points_under_a_floor():
    assert ranked({"slow": 48}) == {"slow": (1, 100)}
    assert ranked({"slow": 48}, floor=1) == {"slow": (1, 60)}


def test_ties_share_a_rank_and_its_points():
    assert ranked({"a": 10, "b": 10.5, "c": 20}, by="time") == {"a": (1, 100), "b": (1, 100), "c": (3, 60)}


def test_a_wide_interval_buys_no_place():
    assert ranked({"a": 1, "b": 2, "jittery": timed(3, spread=10)})["jittery"][0] == 2


def test_a_disturbed_time_has_no_place_and_takes_none():
    assert ranked({"a": 2, "busy": timed(1, disturbed="load")}) == {"a": (1, 100)}


def test_transfers_count_on_request():
    times = {"copies": timed(5, transfer=50), "plain": timed(8)}
    assert (list(ranked(times)), list(ranked(times, clock="total"))) == (["copies", "plain"], ["plain", "copies"])


def test_close_neighbours_are_grouped_and_a_long_run_is_cut_at_its_widest_gap():
    results = {name: timed(ms) for name, ms in zip("abcdef", (1, 10, 11, 14, 15, 100), strict=True)}
    part = Ranking(name="Speed", points=1, case="case")
    assert close_groups(results, part, 8) == [list("bcde")]
    assert close_groups(results, part, 3) == [list("bc"), list("de")]
    assert close_groups(results, part, 1) == []


def test_a_median_that_other_programs_multiplied_is_still_close():
    results = {"a": timed(1), "interrupted": timed(9)}
    results["interrupted"].kernel = Timing.of([1.1] + [9] * 14)
    assert close_groups(results, Ranking(name="Speed", points=1, case="case"), 8) == [["a", "interrupted"]]


def test_a_factor_must_be_beaten_by_more_than_the_drift():
    part = Faster(name="Fast", points=1, case="case", than="cpu", factor=4)
    assert [verdict(slowed(timed(ms), part.factor), timed(40)) for ms in (5, 9.9, 20)] == ["faster", "tie", "slower"]
