"""Ranks and scores from grades, and the leaderboard as HTML and CSV."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_ladder.files import write_text
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.rules import Rules
from kernel_ladder.report.markup import render
from kernel_ladder.report.spreadsheet import csv_text

RANK_CLOCKS = ("kernel", "total")
COLUMNS = (
    *("rank", "name", "status", "score", "kernel_ms", "kernel_low_ms", "kernel_high_ms", "preparation_ms"),
    *("transfer_ms", "total_ms", "total_low_ms", "total_high_ms", "speedup_vs_cpu", "device", "reason", "notes"),
)


@dataclass
class Place:
    grade: Grade
    rank: int | None = None
    score: float | None = None
    speedup: float | None = None


def rank(grades: Iterable[Grade], baseline: Grade, clock: str, scores: tuple[float, float] | None) -> list[Place]:
    """Fastest first, then the rest by name. `scores` are those of the fastest and of the slowest.

    A tie is with the fastest of its group: were it with any member, one chain of overlaps could tie the whole class.
    """
    by_name = sorted(grades, key=lambda grade: grade.name.casefold())
    passed = sorted((one for one in by_name if one.status == "pass"), key=lambda one: getattr(one, clock).median_ms)
    timings = [getattr(grade, clock) for grade in passed]
    leaders: list[int] = []
    for index, timing in enumerate(timings):
        leaders.append(leaders[-1] if leaders and timing.ties_with(timings[leaders[-1]]) else index)
    places = []
    for grade, timing, leader in zip(passed, timings, leaders, strict=True):
        place = Place(grade, leader + 1)
        if baseline.status == "pass":
            place.speedup = getattr(baseline, clock).median_ms / timing.median_ms
        if scores:
            behind_ms, span_ms = (timings[index].median_ms - timings[0].median_ms for index in (leader, leaders[-1]))
            place.score = round(scores[0] + (scores[1] - scores[0]) * (behind_ms / span_ms if span_ms else 0), 2)
        places.append(place)
    rest = (grade for grade in by_name if grade.status != "pass")
    return places + [Place(grade, score=0.0 if scores and grade.status == "fail" else None) for grade in rest]


def write_leaderboard(folder: Path, places: Sequence[Place], baseline: Grade, rules: Rules, clock: str) -> None:
    # The byte-order mark makes Excel read names in any script.
    write_text(folder / "leaderboard.csv", "\ufeff" + csv_text(COLUMNS, map(_row, places)))
    page = render("leaderboard.html", places=places, baseline=baseline, rules=rules, clock=clock)
    write_text(folder / "leaderboard.html", page)


def _row(place: Place) -> dict[str, Any]:
    grade = place.grade
    row = {**vars(grade), "rank": place.rank, "score": place.score, "speedup_vs_cpu": place.speedup}
    row["notes"] = "; ".join(grade.notes)
    for clock in ("kernel", "preparation", "transfer", "total") if grade.status == "pass" else ():
        timing = getattr(grade, clock)
        row |= {f"{clock}_ms": timing.median_ms, f"{clock}_low_ms": timing.low_ms, f"{clock}_high_ms": timing.high_ms}
    return row
