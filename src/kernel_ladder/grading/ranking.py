"""Places and their marks from times. The verdicts are those of measure/verdict.py."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import log

from kernel_ladder.grading.assignment import CLOCKS, Ranking, Timed
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.verdict import is_evidence, places, time_ratio, verdict


@dataclass(frozen=True)
class Place:
    result: Result
    rank: int
    points: float


def median_ms(result: Result, part: Timed) -> float:
    return float(getattr(result, CLOCKS[part.clock]).median_ms)


def is_close(one: Result, other: Result, part: Timed) -> bool:
    """Whether two times that were taken apart are worth taking again, interleaved. A shared core halves a speed."""
    drift = 0.25 if one.device_kind == "gpu" else 1.0
    outcome = verdict(one, other, CLOCKS[part.clock], drift)
    if outcome in ("tie", "no evidence"):
        return outcome == "tie"
    # Other programs can multiply a median, but seldom touch every sample.
    faster, slower = (one, other) if outcome == "faster" else (other, one)
    assert slower.kernel is not None
    best_ms = median_ms(slower, part) - slower.kernel.median_ms + min(slower.kernel.samples_ms)
    return best_ms < (1 + drift) * median_ms(faster, part)


def is_loose_tie(one: Result, other: Result, part: Timed) -> bool:
    """Whether they tie with so much noise, or so few samples, that `one` could be a tenth ahead."""
    clock = CLOCKS[part.clock]
    return verdict(one, other, clock) == "tie" and time_ratio(other, one, clock, drift=0).high > 1.1


def rank(
    results: Mapping[str, Result], part: Ranking, floor: Result | None = None, above_floor: Collection[str] = ()
) -> dict[str, Place]:
    """Fastest first. Those of one rank share its points, and a time that is no evidence gets no place.

    `above_floor` were shown to be faster than `floor`. Anyone of their rank or a better one then counts as faster too.
    """
    names, clock = _fastest_first(results, part), CLOCKS[part.clock]
    field = [results[name] for name in names]
    # A wide interval ties with everyone, which must not lift it over a faster median.
    ranks = list(accumulate((place or 1 for place in places(field, clock)), max))
    times = [median_ms(field[ranks.index(place)], part) for place in ranks]
    limit_ms = median_ms(floor, part) if floor else float("inf")
    costs = [min(ms, max(limit_ms, times[0])) for ms in times]
    costs = list(map(log, costs)) if part.by == "log_time" else costs
    found, last_above = {}, max((ranks[names.index(name)] for name in above_floor if name in names), default=0)
    for name, result, place, cost in zip(names, field, ranks, costs, strict=True):
        behind, span = (place - 1, len(names) - 1) if part.by == "rank" else (cost - costs[0], costs[-1] - costs[0])
        share = 1 if floor and place > last_above else behind / span if span else 0
        found[name] = Place(result, place, round(part.points + (part.last - part.points) * share, 2))
    return found


def close_groups(results: Mapping[str, Result], part: Ranking, most: int) -> list[list[str]]:
    """Runs of close neighbours. One of over `most` is cut where its times lie furthest apart."""

    def cut(names: list[str]) -> list[list[str]]:
        if len(names) < 2:
            return []
        pairs = [(results[one], results[other]) for one, other in pairwise(names)]
        gaps = [(not is_close(*pair, part), median_ms(pair[1], part) / median_ms(pair[0], part)) for pair in pairs]
        if len(names) <= most and not max(gaps)[0]:
            return [names]
        widest = gaps.index(max(gaps)) + 1
        return cut(names[:widest]) + cut(names[widest:])

    return cut(_fastest_first(results, part))


def scoring_rule(part: Ranking) -> str:
    clock = "kernel time" if part.clock == "kernel" else "kernel time plus transfers"
    rule = f"Ranked by median {clock}."
    if part.points or part.last:
        scale = {"rank": "rank", "time": "time", "log_time": "the logarithm of time"}[part.by]
        rule += f" Scores fall from {part.points:g} for the first to {part.last:g} for the last, linearly in {scale}."
        rule += f" One that is not faster than {part.floor} gets {part.last:g}." if part.floor else ""
    return rule


def _fastest_first(results: Mapping[str, Result], part: Ranking) -> list[str]:
    timed = (name for name, result in results.items() if is_evidence(result))
    return sorted(timed, key=lambda name: (median_ms(results[name], part), name.casefold()))
