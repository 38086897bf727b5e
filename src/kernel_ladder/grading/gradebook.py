"""The gradebook, which is for the instructor, and a page for each submission, which holds only its own results."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from kernel_ladder.files import content_key, write_text
from kernel_ladder.grading.course import Outcome
from kernel_ladder.grading.leaderboard import FOR_EXCEL, page_values
from kernel_ladder.grading.marks import Sheet
from kernel_ladder.report.markup import render
from kernel_ladder.report.summary import csv_text

PAGES = "students"
BEFORE_PARTS = ("name", "id", "email", "submission", "status")
AFTER_PARTS = ("total", "out_of", "reason", "flags", "page")


def write_gradebook(folder: Path, outcome: Outcome) -> None:
    """A row for each student, so that a team's members each have its marks."""
    pages = write_pages(folder, outcome)
    parts = {
        part.name: f"{part.name} (part)" if part.name in (*BEFORE_PARTS, *AFTER_PARTS) else part.name
        for part in outcome.assignment.parts
    }
    rows = []
    for sheet in outcome.sheets:
        name = sheet.grade.name
        shared: dict[str, Any] = {column: sheet.earned(part) for part, column in parts.items()}
        shared |= {"submission": name, "status": sheet.grade.status, "reason": sheet.grade.reason, "page": pages[name]}
        shared |= {"total": sheet.earned(), "out_of": sheet.points, "flags": _flags(sheet, outcome)}
        rows += [{**student._asdict(), **shared} for student in sheet.submission.students]
    rows.sort(key=lambda row: row["name"].casefold())
    columns = [*BEFORE_PARTS, *parts.values(), *AFTER_PARTS]
    write_text(folder / "gradebook.csv", FOR_EXCEL + csv_text(columns, rows))


def write_pages(folder: Path, outcome: Outcome) -> dict[str, str]:
    """Returns each submission's page, as a path from `folder`."""
    stems = {sheet.grade.name: re.sub(r"[^\w-]+", "_", sheet.grade.name)[:50] for sheet in outcome.sheets}
    uses, pages = Counter(stem.casefold() for stem in stems.values()), {}
    for sheet in outcome.sheets:
        name = sheet.grade.name
        extra = f"-{content_key(name)[:6]}" if uses[stems[name].casefold()] > 1 else ""
        pages[name] = f"{PAGES}/{stems[name]}{extra}.html"
        write_text(folder / pages[name], render("student.html", **page_values(outcome), sheet=sheet))
    return pages


def _flags(sheet: Sheet, outcome: Outcome) -> str:
    copy = outcome.copies.get(sheet.grade.name, "")
    kind = copy.partition(":")[0]
    return "; ".join(copy if note.partition(":")[0] == kind else note for note in sheet.notes)
