"""Marks that a person gave, from a CSV file as a spreadsheet saves it. A row that can be read two ways is refused."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path

from kernel_ladder.errors import InputError
from kernel_ladder.grading.assignment import Manual
from kernel_ladder.grading.submissions import Submission, folded

# What each column holds, by its heading with only the letters kept.
NAME_COLUMNS = {
    **dict.fromkeys(("id", "sid", "studentid"), "id"),
    **dict.fromkeys(("email", "emailaddress"), "email"),
    **dict.fromkeys(("name", "student", "studentname", "fullname"), "name"),
    **dict.fromkeys(("team", "submission"), "team"),
}
COMMENT = "comment"
COLUMNS = NAME_COLUMNS | dict.fromkeys((COMMENT, "comments", "feedback"), COMMENT)
MARK = "mark"
NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
Row = list[tuple[str, str]]  # each cell that is not empty, after what its column holds


def read_manual(folder: Path, part: Manual, submissions: Sequence[Submission]) -> dict[str, tuple[float, str]]:
    """Points and a comment, by submission. A missing file or an empty cell is a mark that is yet to be given."""
    path = folder / part.file
    if not path.exists():
        return {}
    marks: dict[str, tuple[float, str]] = {}
    for line, row in _rows(path, folded(part.name), submissions):
        if not (text := dict(row).get(MARK)):
            continue
        try:
            owner = _owner([(kind, cell) for kind, cell in row if kind in NAME_COLUMNS.values()], submissions)
            points = _points(text, part)
            given, earlier = marks.get(owner, (points, ""))
            if given != points:
                raise InputError(f"{owner} has {given:g} already, and a submission has one mark")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        comments = [earlier, *(cell for kind, cell in row if kind == COMMENT and cell not in earlier.split("\n"))]
        marks[owner] = points, "\n".join(filter(None, comments))
    return marks


def _rows(path: Path, column: str, submissions: Sequence[Submission]) -> Iterator[tuple[int, Row]]:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        line, delimiter, kinds = _header(lines, column, path)
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    # The empty line at the end shows a quote that is still open there.
    first, reader = line, csv.reader([*lines[line:], "\n", "\n"], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            start, line = line + 1, first + reader.line_num
            later = [cell for text in lines[start:line] if delimiter in text for cell in text.split(delimiter)]
            if (line > len(lines) and cells) or _names_one(later, submissions):
                raise InputError(f"{path}, line {start}: a quote is not closed, so it takes in the rows below it")
            cells = [cell.strip() for cell in cells]
            if any(cells[len(kinds) :]):
                raise InputError(f"{path}, line {start}: more cells than the header; quote any comma")
            row = [(kind, cell) for kind, cell in zip(kinds, cells, strict=False) if cell]
            if delimiter == "," and (number := _split_number(kinds, cells)):
                raise InputError(
                    f"{path}, line {start}: {number} is ambiguous, since it may be one number; "
                    "write a mark with a point and no comma, and a comment in words"
                )
            yield start, row
    except csv.Error:  # A cell of over 128 kB
        raise InputError(f"{path}, line {line + 1}: a quote is not closed") from None


def _header(lines: list[str], column: str, path: Path) -> tuple[int, str, list[str]]:
    """The first line that has `column` and a column of names: its number, its delimiter, and what each column holds."""
    for number, text in enumerate(lines, 1):
        for delimiter in ",;\t":
            headings = map(folded, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
            kinds = [MARK if one == column else COLUMNS.get(re.sub(r"[\W_]", "", one), "") for one in headings]
            if kinds.count(MARK) > 1:
                raise InputError(f"{path} has two columns named {column!r}")
            if MARK in kinds and set(kinds) & set(NAME_COLUMNS.values()):
                return number, delimiter, kinds
    raise InputError(f"{path} needs a header with the column {column!r} and one of: name, id, email, team")


def _names_one(cells: list[str], submissions: Sequence[Submission]) -> bool:
    return any(one.answers_to(cell.strip().strip('"')) for cell in cells for one in submissions)


def _split_number(kinds: list[str], cells: list[str]) -> str:
    """A comma in a number moves every later cell on, so a number lands in the comment, or the row grows."""
    mark = kinds.index(MARK)
    moved = zip(kinds[mark:], cells[mark:], strict=False)
    if len(cells) <= len(kinds) and not any(kind == COMMENT and NUMBER.fullmatch(cell) for kind, cell in moved):
        return ""
    pairs = zip(kinds[: mark + 1], pairwise(cells), strict=False)  # Another part's column may come first.
    return next((",".join(pair) for kind, pair in pairs if kind in (MARK, "") and all(map(str.isdecimal, pair))), "")


def _owner(names: Row, submissions: Sequence[Submission]) -> str:
    """The one submission that all of a row's names fit. A kind of name that the class does not have is passed over."""
    if not names:
        raise InputError("the mark has no name beside it")
    students = [student for one in submissions for student in one.students]
    known: Mapping[str, bool] = {
        "id": any(student.id for student in students),
        "email": any(student.email for student in students),
        "name": any(student.id or student.email for student in students),  # or else a folder's, which may be a login
    }
    fits = {cell: {one.name for one in submissions if one.answers_to(cell)} for _, cell in names}
    unknown = [cell for kind, cell in names if not fits[cell] and (known.get(kind) or not any(fits.values()))]
    if unknown:
        close = get_close_matches(unknown[-1], [student.name for student in students], 1)
        hint = f"did you mean {close[0]!r}?" if close else "for one who handed in no code, add an empty folder"
        raise InputError(f"no submission is by {unknown[-1]!r} ({hint})")
    owners = sorted(set.intersection(*filter(None, fits.values())))
    if not owners:
        raise InputError(f"{' and '.join(repr(cell) for cell in fits if fits[cell])} are of different submissions")
    if len(owners) > 1:
        raise InputError(f"this could be {' or '.join(owners)}; add an `id` or `email` column")
    return owners[0]


def _points(text: str, part: Manual) -> float:
    plain = re.sub(r"(?<=\d) (?=\d{3}\b)", "", folded(text))  # 1 250
    if THOUSANDS.fullmatch(plain) and (whole := int(re.sub("[.,]", "", plain))) <= part.points:
        raise InputError(f"{text} is ambiguous: write {whole} or {whole / 1000:.4f}")
    if not NUMBER.fullmatch(plain) or (points := float(plain.replace(",", "."))) > part.points:
        raise InputError(f"{part.name} must be a number from 0 to {part.points:g}, not {text!r}")
    return points
