"""The leaderboard, as HTML and CSV. It is for everyone, so it holds the ranked entries, and only counts the rest."""

from typing import Any

from kernel_ladder.grading.assignment import CLOCKS, Ranking
from kernel_ladder.grading.course import GradedClass
from kernel_ladder.grading.gradebook import FOR_EXCEL
from kernel_ladder.grading.outputs import Outputs
from kernel_ladder.grading.pages import render_page
from kernel_ladder.grading.ranking import median_ms, scoring_rule
from kernel_ladder.measure.statistics import NO_TIME
from kernel_ladder.report.summary import csv_text

COLUMNS = (
    *("rank", "name", "status", "score", "kernel_ms", "kernel_low_ms", "kernel_high_ms", "preparation_ms"),
    *("transfer_ms", "total_ms", "total_low_ms", "total_high_ms", "speedup_vs_cpu", "device", "notes", "ranking"),
)


def write_leaderboard(outputs: Outputs, graded: GradedClass) -> None:
    boards = [(part, _rows(graded, part)) for part in graded.assignment.rankings]
    outputs.write("leaderboard.csv", FOR_EXCEL + csv_text(COLUMNS, (row for _, rows in boards for row in rows)))
    values = {"boards": boards, "rule": scoring_rule, "count": len(graded.sheets)}
    outputs.write("leaderboard.html", render_page("leaderboard.html", graded, **values))


def _rows(graded: GradedClass, part: Ranking) -> list[dict[str, Any]]:
    """Fastest first. No text in them is a submission's own."""
    baseline, rows = graded.baselines.get(part.case), []
    for sheet in graded.sheets:
        if not (place := sheet.places.get(part.name)):
            continue
        row: dict[str, Any] = {"rank": place.rank, "name": sheet.submission.public_name, "status": sheet.grade.status}
        row |= {"device": place.result.device, "ranking": part.name}
        row["score"] = place.points if part.points or part.last else None
        row["notes"] = "declines some shapes" * any(one.declined for one in sheet.grade.results.values())
        row["speedup_vs_cpu"] = baseline and median_ms(baseline, part) / median_ms(place.result, part)
        for name, clock in {**CLOCKS, "preparation": "preparation", "transfer": "transfer"}.items():
            timing = getattr(place.result, clock) or NO_TIME
            row |= {f"{name}_ms": timing.median_ms, f"{name}_low_ms": timing.low_ms, f"{name}_high_ms": timing.high_ms}
        rows.append(row)
    return sorted(rows, key=lambda row: (row[f"{part.clock}_ms"], row["name"].casefold()))
