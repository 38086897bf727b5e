"""A CSV file as a table, whatever its delimiter, title and header."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from kernel_ladder.data.opening import ACCEPTED, check_size, in_units, open_text
from kernel_ladder.data.table import Block, Table
from kernel_ladder.errors import InputError

MAX_BYTES = 64 << 30
MAX_LINE = 8 << 20
BLOCK = 2 << 20  # characters parsed at a time
HEAD_LINES = 1000  # the numbers must start within these
_DELIMITERS = ";\t|, "  # a tie goes to the earlier, so that "0,5;0,25" has decimal commas
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)

_MARK, _UNUSED = "\x1e", "\x1f"
_ROW_END = f'{_MARK}"'  # plain text, unless its row left a quote open, which it then closes
_BOOLEANS = {"True": "1", "TRUE": "1", "False": "0", "FALSE": "0"}  # as pandas, R and spreadsheets write one-hot


@dataclass(frozen=True)
class CsvTable(Table):
    delimiter: str
    margin: int  # empty columns left of the table
    row_word = "line"

    def _blocks(self) -> Iterator[Block]:
        with open_text(self.path, MAX_BYTES) as file:
            for _ in range(1, self.first_line):
                file.readline(MAX_LINE)
            line = self.first_line
            while text := file.read(BLOCK):
                text = (text + _read_line(file, self.path, line + text.count("\n"))).removesuffix("\n")
                lines = range(line, line + text.count("\n") + 1)
                line = lines.stop
                if text.strip():
                    values = None if self.notes else clean_numbers(text, self.delimiter, len(lines), self.width)
                    block = self._untidy_block(text, lines) if values is None else Block(values, lines)
                    if block.lines:
                        yield block

    def _untidy_block(self, text: str, lines: range) -> Block:
        text = _unaligned(text, self.delimiter)
        cells, rows, columns = filled_cells(text, self.delimiter)
        used = np.flatnonzero(np.bincount(rows))
        wanted = np.array([column for column in range(self.width) if column not in self.notes])
        numeric = ~np.isin(columns - self.margin, list(self.notes))
        with suppress(ValueError):  # from a cell that is no number, or from too few or too many
            if (columns[numeric].reshape(len(used), len(wanted)) == wanted + self.margin).all():
                values = np.zeros((len(used), self.width), np.float32)
                values[:, wanted] = as_numbers(cells, numeric).reshape(len(used), len(wanted))
                return Block(values, (used + lines.start).tolist())
        faults = ((row, self._fault(found)) for row, found in split_rows(text, self.delimiter).items())
        row, cause = next(fault for fault in faults if fault[1])
        raise self.error(lines[row], cause)

    def _fault(self, cells: list[str]) -> str:
        if any(cells[: self.margin]):
            return "starts further left than the other rows"
        cells = cells[self.margin :]
        while len(cells) in self.notes:
            cells.append("")
        if len(cells) != self.width:
            count = f"{len(cells)} values" if len(cells) != 1 else f"only {cells[0][:40]!r}"
            return f"has {count}, but the other rows have {self.width} values"
        for column, cell in enumerate(cells):
            if column not in self.notes and not _NUMBER.fullmatch(cell):
                cause = f"holds {cell[:40]!r}, which is not a number" if cell else "is empty"
                return f"{self.describe(column)} {cause}"
        return ""


def open_table(path: Path) -> Table:
    """Learn the file's dialect from its first lines."""
    head = _head(path)
    starts, lines = "\n".join(row[:20_000] for row in head.values()), list(head)
    marks = [mark for mark in _DELIMITERS if mark == ";" or mark in starts]
    delimiter = max(marks, key=lambda mark: _numbers(filled_cells(starts, mark)[0].to_pylist()))
    split = split_rows(_unaligned("\n".join(head.values()), delimiter), delimiter)
    rows = {lines[row]: cells for row, cells in split.items()}
    numeric = [line for line, cells in rows.items() if 2 * _numbers(cells) > sum(map(bool, cells))]
    if numeric and _numbers_the_columns(rows[numeric[0]]):
        del numeric[0]
    if not numeric:
        raise InputError(f"{path}: has no rows of numbers" if rows else f"{path}: is empty")

    margin = min(next(i for i, cell in enumerate(rows[line]) if cell) for line in numeric)
    # The commonest length, so that a broken first row is the one blamed.
    width = Counter(len(rows[line]) for line in numeric).most_common(1)[0][0] - margin
    above = {line: cells[margin:] for line, cells in rows.items() if line < numeric[0]}
    # A header may name columns at the right that the rows leave empty.
    room = head[numeric[0]].count(delimiter) + 1 - margin if width > 2 and delimiter != " " else width
    header = _header(path, above, width, room)
    notes = _notes(header, [rows[line][margin:] for line in numeric], width)
    named = len(header) or width
    table = CsvTable(path, header, named, notes, numeric[0], delimiter, margin, ends_blank=room > named)
    if empty := [column for column in range(width, table.width) if column not in notes]:
        raise table.error(numeric[0], f"{table.describe(empty[0])} is empty; fill it in, or delete the column")
    return table


def _head(path: Path) -> dict[int, str]:
    """Some of the first lines that are not blank, by their numbers."""
    head: dict[int, str] = {}
    size = 0
    with open_text(path, MAX_BYTES) as file:
        for line in range(1, HEAD_LINES + 1):
            row = _read_line(file, path, line)
            if "\0" in row:
                raise InputError(f"{path}, line {line}: holds binary data, so this is not a CSV file. {ACCEPTED}")
            check_size(path, 1, max(len(row.split()) - 1, *map(row.count, _DELIMITERS.strip(" "))))
            if row.strip(_DELIMITERS + '"\n'):
                head[line] = row.removesuffix("\n")
                size += len(row)
            if not row or (size > 20_000 and len(head) >= (12 if size < BLOCK else 4)):
                return head
    if not head:
        raise InputError(f"{path}: its first {HEAD_LINES} lines are blank")
    return head


def _header(path: Path, above: dict[int, list[str]], width: int, room: int) -> tuple[str, ...]:
    """Pick the header from the lines above the numbers. The others are titles."""
    for cells in above.values():
        if len(cells) == width:
            return (cells[0].lstrip("# "), *cells[1:])  # np.savetxt writes its header as a comment
    for line, cells in above.items():
        if len(cells) == width - 1 > 1:  # R leaves out the name of the index
            return ("", *cells)
        if width < len(cells) <= room and all(cells[1:]):
            return tuple(cells)
        if len(cells) > max(width / 2, 20):
            raise InputError(f"{path}, line {line}: has {len(cells)} names, but the rows have {width} values")
        if len(re.findall(r"\d+", " ".join(cells))) > max(width / 2, 12):
            raise InputError(f"{path}, line {line}: has too many numbers for a title, but is no valid row")
    return ()


def _notes(header: tuple[str, ...], rows: list[list[str]], width: int) -> frozenset[int]:
    """Columns with no number in them or in their name: a pixel's name has one, so it is never dropped."""
    unnumbered = (column for column, name in enumerate(header) if not re.search(r"\d", name))
    cells = {column: [row[column] for row in rows if column < len(row)] for column in unnumbered}
    return frozenset(
        column for column, found in cells.items() if (any(found) or column >= width) and not _numbers(found)
    )


def _read_line(file: TextIO, path: Path, line: int) -> str:
    row = file.readline(MAX_LINE)
    if len(row) == MAX_LINE:
        raise InputError(f"{path}, line {line}: is longer than the limit of {in_units(MAX_LINE)}")
    return row


def _unaligned(text: str, delimiter: str) -> str:
    """Where spaces separate the cells, a run of them is one."""
    return "\n".join(" ".join(row.split()) for row in text.split("\n")) if delimiter == " " else text


def _numbers(cells: list[str]) -> int:
    return sum(1 for cell in cells if _NUMBER.fullmatch(cell))


def _numbers_the_columns(cells: list[str]) -> bool:
    """Whether this is pandas' default header: 0, 1, 2, …, which restarts where two frames were joined."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 8]
    jumps = [after for before, after in pairwise(numbers) if after != before + 1]
    long_enough = len(numbers) >= max(5 if jumps else 3, len(cells) - 2)
    return long_enough and numbers[0] <= 1 and jumps in ([], [0])


def _parse(text: str, delimiter: str, kind: pa.DataType) -> pa.Array:
    """Arrow gets one cell a line, and a mark after each row.

    As a table it would refuse titles and ragged rows, and its cost for each column would dominate on large images.
    """
    for control in (_MARK, _UNUSED):
        text = text.replace(control, "\ufffd")
    text = f"{text}\n".replace("\n", f"\n{_ROW_END}\n").replace(delimiter, "\n")
    content = (re.sub(r'(?m)^ +"', '"', text) if ' "' in text else text).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=["cell"], use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(delimiter=_UNUSED, newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types={"cell": kind}, null_values=[_ROW_END]),
    )
    return table["cell"].combine_chunks()


def clean_numbers(text: str, delimiter: str, rows: int, width: int) -> NDArray[np.float32] | None:
    """The values, if the text is nothing but a table of numbers of this size."""
    with suppress(pa.ArrowInvalid):
        cells = _parse(text if delimiter == "," else text.replace(",", "."), delimiter, pa.float32())
        if len(cells) == rows * (width + 1) and cells[width :: width + 1].null_count == rows:
            return np.frombuffer(cells.buffers()[1], np.float32, len(cells)).reshape(rows, -1)[:, :width]
    return None


def filled_cells(text: str, delimiter: str) -> tuple[pa.Array, NDArray[np.intp], NDArray[np.intp]]:
    """The cells that are not blank, without their quotes and padding, and the row and column of each."""
    for word, digit in _BOOLEANS.items():
        text = text.replace(word, digit)
    if "\x1a" in text:  # the end of a DOS file
        text = re.sub(rf"(?m)\x1a(?=[\x1a \t{re.escape(delimiter)}]*$)", "", text)
    cells = _parse(text, delimiter, pa.string())
    ends = np.flatnonzero(pc.match_substring(cells, _MARK))
    for old, new in ((f"\n{_MARK}", ""), (_ROW_END, ""), ("\n", delimiter)):
        cells = pc.replace_substring(cells, old, new)
    cells = pc.utf8_trim_whitespace(cells)
    filled = np.flatnonzero(pc.binary_length(cells))
    rows = np.searchsorted(ends, filled)
    return cells.take(filled), rows, filled - np.r_[0, ends + 1][rows]


def split_rows(text: str, delimiter: str) -> dict[int, list[str]]:
    """The rows that are not blank, by their index, each as far as its last filled cell."""
    cells, rows, columns = filled_cells(text, delimiter)
    split: dict[int, list[str]] = {}
    for cell, row, column in zip(cells.to_pylist(), rows.tolist(), columns.tolist(), strict=True):
        so_far = split.setdefault(row, [])
        so_far += [""] * (column - len(so_far)) + [cell]
    return split


def as_numbers(cells: pa.Array, which: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Raises ValueError if a cell is no number. A decimal mark may be a comma."""
    return np.asarray(pc.replace_substring(pc.filter(cells, which), ",", ".").cast(pa.float32()))
