"""Marks that a person gave, from a CSV file as a spreadsheet saves it."""

import csv
import io
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.grading.assignment import Manual
from kernel_ladder.grading.submissions import Submission, folded

NAME_COLUMNS = ("id", "sid", "email", "name", "student", "team", "submission")


def read_manual(folder: Path, part: Manual, submissions: Sequence[Submission]) -> dict[str, tuple[float, str]]:
    """Points and a comment, by submission. A missing file or an empty cell is a mark that is yet to be given."""
    path = folder / part.file
    if not path.exists():
        return {}
    marks: dict[str, tuple[float, str]] = {}
    for line, row in _rows(path, folded(part.name)):
        if not (text := row.get(folded(part.name), "")):
            continue
        try:
            owner = _owner([row[column] for column in NAME_COLUMNS if row.get(column)], submissions)
            points = _points(text, part)
            if marks.get(owner, (points,))[0] != points:
                raise InputError(f"{owner} has {marks[owner][0]:g} already, and a submission has one mark")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        marks[owner] = points, row.get("comment") or marks.get(owner, (0, ""))[1]
    return marks


def _rows(path: Path, column: str) -> list[tuple[int, dict[str, str]]]:
    """Those under the header, which is the first row that has `column` and a column of names."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
            for row in reader:
                header = [folded(cell) for cell in row]
                if column in header and set(header) & set(NAME_COLUMNS):
                    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
                    if header.count(column) > 1:
                        raise InputError(f"{path} has two columns named {column!r}")
                    if long := [line for line, cells in rows if any(cells[len(header) :])]:
                        raise InputError(f"{path}, line {long[0]}: more cells than the header; quote any comma")
                    return [(line, dict(zip(header, cells, strict=False))) for line, cells in rows]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    raise InputError(f"{path} needs a header with the column {column!r} and one of: {', '.join(NAME_COLUMNS)}")


def _owner(names: list[str], submissions: Sequence[Submission]) -> str:
    """By the first of a row's names that fits just one submission."""
    fits = [[one.name for one in submissions if one.answers_to(name)] for name in names]
    if found := next((owners for owners in fits if len(owners) == 1), None):
        return found[0]
    if several := next(filter(None, fits), None):
        raise InputError(f"this could be {' or '.join(several)}; add an `id` or `email` column")
    if not names:
        raise InputError("the mark has no name beside it")
    close = get_close_matches(names[-1], [student.name for one in submissions for student in one.students], 1)
    hint = f"did you mean {close[0]!r}?" if close else "for one who handed in no code, add an empty folder"
    raise InputError(f"no submission is by {names[-1]!r} ({hint})")


def _points(text: str, part: Manual) -> float:
    try:
        points = float(folded(text).replace(",", "."))
    except ValueError:
        points = -1
    if not 0 <= points <= part.points:
        raise InputError(f"{part.name} must be a number from 0 to {part.points:g}, not {text!r}")
    return points
