"""The gradebook, which is for the instructor: their edits to it stay, and no mark in it changes without a word."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kernel_ladder.grading.course import GradedClass
from kernel_ladder.grading.marks import Sheet
from kernel_ladder.grading.outputs import Outputs
from kernel_ladder.report.summary import csv_text
from kernel_ladder.report.text import first_few, opening

GRADEBOOK = "gradebook.csv"
# The byte-order mark makes Excel read names in any script.
FOR_EXCEL = "\ufeff"
IDENTITY = ("name", "id", "email", "submission")
BEFORE_PARTS = (*IDENTITY, "status")
AFTER_PARTS = ("total", "out_of", "reason", "flags", "page")
Rows = dict[tuple[str, str], dict[str, str]]  # by the student's name and the submission's


def write_gradebook(outputs: Outputs, graded: GradedClass, pages: Mapping[str, str]) -> None:
    generated = (FOR_EXCEL + _gradebook_text(graded, pages)).encode()
    present, last = outputs.present(GRADEBOOK), outputs.generated(GRADEBOOK)
    # An earlier release kept only the gradebook itself.
    new, edited, given = _rows(generated), _rows(present), _rows(last or present)
    changes = [change for key, row in given.items() if (change := _change(row, new.get(key)))]
    outputs.messages += changes
    merged = _with_edits(new, given, edited, outputs) if last and present != last else None
    if present not in (None, merged or generated) and (changes or present != last):
        outputs.keep_copy(GRADEBOOK)
    outputs.replace(GRADEBOOK, merged or generated, generated)


def _gradebook_text(graded: GradedClass, pages: Mapping[str, str]) -> str:
    """A row for each student, so that a team's members each have its marks."""
    parts = {
        part.name: f"{part.name} (part)" if part.name in (*BEFORE_PARTS, *AFTER_PARTS) else part.name
        for part in graded.assignment.parts
    }
    rows = []
    for sheet in graded.sheets:
        name = sheet.grade.name
        shared: dict[str, Any] = {column: sheet.earned(part) for part, column in parts.items()}
        shared |= {"submission": name, "status": sheet.grade.status, "reason": sheet.grade.reason, "page": pages[name]}
        shared |= {"total": sheet.earned(), "out_of": sheet.points, "flags": _flags(sheet, graded)}
        rows += [{**student._asdict(), **shared} for student in sheet.submission.students]
    rows.sort(key=lambda row: row["name"].casefold())
    return csv_text([*BEFORE_PARTS, *parts.values(), *AFTER_PARTS], rows)


def _flags(sheet: Sheet, graded: GradedClass) -> str:
    copy = graded.copies.get(sheet.grade.name, "")
    kind = copy.partition(":")[0]
    return "; ".join(copy if note.partition(":")[0] == kind else note for note in sheet.notes)


def _rows(content: bytes | None) -> Rows:
    """Empty for a file that is no longer in the form that it was written in."""
    with suppress(UnicodeDecodeError, csv.Error, KeyError):
        rows = list(csv.DictReader(io.StringIO((content or b"").decode("utf-8-sig")), restval="", strict=True))
        if not any(None in row for row in rows):
            return {(row["name"], row["submission"]): row for row in rows if row["name"]}
    return {}


def _marks(row: Mapping[str, str]) -> dict[str, str]:
    return {column: cell for column, cell in row.items() if column not in (*IDENTITY, *AFTER_PARTS[1:])}


def _change(given: dict[str, str], new: dict[str, str] | None) -> str:
    """A mark that was yet to come is no change."""
    if new is None:
        return f"Changed: {given['name']} no longer has a row for the submission {given['submission']}."
    changed = [
        f"{column} {cell} → {new[column] or 'no mark'}"
        for column, cell in _marks(given).items()
        if cell not in ("", "not run", new.get(column, cell))
    ]
    reason = f" ({opening(new['reason'])})" if new["reason"] else ""
    return f"Changed: {given['name']}: {', '.join(changed)}{reason}" if changed else ""


def _with_edits(new: Rows, given: Rows, edited: Rows, outputs: Outputs) -> bytes | None:
    """Added columns and rows stay. An edited cell stays until that student's marks come out differently."""
    rows = {key: dict(row) for key, row in new.items()}
    ours, kept, lost = next(iter(given.values()), {}), [], []
    for key, row in edited.items():
        last = given.get(key, {})
        edits = {column: cell for column, cell in row.items() if cell != last.get(column, "")}
        if last or key in new:  # A spreadsheet drops an id's zeros unasked.
            edits = {column: cell for column, cell in edits.items() if column not in IDENTITY}
            is_same = key in new and _marks(new[key]) == _marks(last)
            staying = {column: cell for column, cell in edits.items() if is_same or (key in new and column not in ours)}
            lost += [row["name"]] * (staying != edits)
            edits = staying
        if edits:
            rows[key] = rows.get(key, {}) | edits
            kept.append(row["name"])
    if lost:
        outputs.messages.append(f"Your edits for {first_few(lost, 6)} no longer fit their marks: make them again.")
    if not kept:
        return None
    outputs.messages.append(f"Kept your edits to the gradebook for {first_few(kept, 6)}. No page shows them.")
    columns = list({column: None for row in rows.values() for column in row})
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows.values())
    return (FOR_EXCEL + text.getvalue()).encode()
