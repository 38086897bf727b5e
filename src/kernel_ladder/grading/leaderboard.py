"""The leaderboard, as HTML and CSV."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernel_ladder.files import write_text
from kernel_ladder.grading.assignment import CLOCKS, Ranking
from kernel_ladder.grading.course import Outcome
from kernel_ladder.grading.grades import Grade
from kernel_ladder.grading.marks import Sheet
from kernel_ladder.grading.ranking import median_ms, scoring_rule
from kernel_ladder.measure.record import Result
from kernel_ladder.measure.statistics import NO_TIME
from kernel_ladder.measure.verdict import is_evidence
from kernel_ladder.report.markup import render
from kernel_ladder.report.summary import csv_text

COLUMNS = (
    *("rank", "name", "status", "score", "kernel_ms", "kernel_low_ms", "kernel_high_ms", "preparation_ms"),
    *("transfer_ms", "total_ms", "total_low_ms", "total_high_ms", "speedup_vs_cpu", "device", "reason", "notes"),
    "ranking",
)
# The byte-order mark makes Excel read names in any script.
FOR_EXCEL = "\ufeff"


@dataclass(frozen=True)
class Row:
    grade: Grade
    result: Result | None  # with times, for one that passed
    rank: int | None
    score: float | None
    speedup: float | None
    notes: list[str]


def write_leaderboard(folder: Path, outcome: Outcome) -> None:
    boards = [(part, _rows(outcome, part)) for part in outcome.assignment.rankings]
    cells = ({**_cells(row), "ranking": part.name} for part, rows in boards for row in rows)
    write_text(folder / "leaderboard.csv", FOR_EXCEL + csv_text(COLUMNS, cells))
    page = render("leaderboard.html", **page_values(outcome), boards=boards, clocks=CLOCKS, rule=scoring_rule)
    write_text(folder / "leaderboard.html", page)


def page_values(outcome: Outcome) -> dict[str, Any]:
    date = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return {"assignment": outcome.assignment, "sandboxed": outcome.sandboxed, "date": date}


def _rows(outcome: Outcome, part: Ranking) -> list[Row]:
    """Fastest first, then the rest by name."""
    baseline, is_scored = outcome.baselines.get(part.case), bool(part.points or part.last)

    def row(sheet: Sheet) -> Row:
        grade, place = sheet.grade, sheet.places.get(part.name)
        if place is None:
            result = grade.results[part.case] if grade.status == "pass" else None
            notes = [*sheet.notes, *([f"no evidence: {result.disturbed or 'the floor has no time'}"] if result else [])]
            return Row(grade, result, None, 0.0 if is_scored and grade.status == "fail" else None, None, notes)
        own_ms = median_ms(place.result, part)
        speedup = median_ms(baseline, part) / own_ms if baseline and is_evidence(baseline) else None
        score = place.points if is_scored else None
        return Row(grade, place.result, place.rank, score, speedup, [*sheet.notes, *place.result.flags])

    def order(one: Row) -> tuple[bool, float, str]:
        return not one.rank, median_ms(one.result, part) if one.rank and one.result else 0, one.grade.name.casefold()

    return sorted(map(row, outcome.sheets), key=order)


def _cells(row: Row) -> dict[str, Any]:
    cells = {**vars(row.grade), "rank": row.rank, "score": row.score, "speedup_vs_cpu": row.speedup}
    cells |= {"notes": "; ".join(row.notes), "device": next((one.device for one in row.grade.results.values()), "")}
    for name, clock in {**CLOCKS, "preparation": "preparation", "transfer": "transfer"}.items() if row.result else ():
        timing = getattr(row.result, clock) or NO_TIME
        cells |= {f"{name}_ms": timing.median_ms, f"{name}_low_ms": timing.low_ms, f"{name}_high_ms": timing.high_ms}
    return cells
