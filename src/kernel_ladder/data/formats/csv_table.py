"""A CSV file as blocks of numbers that know their lines, whatever its delimiter, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.image_limits import check_size
from kernel_ladder.data.formats.opening import in_units, open_text
from kernel_ladder.errors import InputError

MAX_BYTES = 64 << 30
MAX_LINE = 8 << 20
BLOCK = 2 << 20  # characters parsed at a time
HEAD_LINES = 1000  # the numbers must start within these
_DELIMITERS = ";\t|, "  # a tie goes to the earlier, so that "0,5;0,25" has decimal commas
_NUMBER = re.compile(r"[+-]?((\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE | re.ASCII)
# How pandas, R and spreadsheets write one-hot columns.
_BOOLEANS = {"True": "1", "TRUE": "1", "False": "0", "FALSE": "0"}


@dataclass(frozen=True)
class Block:
    values: NDArray[np.float32]  # rows × columns, all finite
    lines: Sequence[int]  # of each row, from 1


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    margin: int  # empty columns left of the table
    header: tuple[str, ...]  # empty, or a name for each column
    width: int
    notes: frozenset[int]  # named columns of text, such as file names, which read as 0
    first_line: int  # of the numbers

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {cause}")

    def describe(self, column: int) -> str:
        """Name a column as `label_column` would."""
        name = f" ({self.header[column][:40]!r})" if self.header and self.header[column] else ""
        return f"column {column}{name}"

    def blocks(self) -> Iterator[Block]:
        with open_text(self.path, MAX_BYTES) as file:
            for _ in range(1, self.first_line):
                file.readline(MAX_LINE)
            line = self.first_line
            while text := file.read(BLOCK):
                text += _read_line(file, self.path, line + text.count("\n"))
                text = text.removesuffix("\n")
                lines = range(line, line + text.count("\n") + 1)
                line = lines.stop
                if text.strip() and (block := self._parse(text, lines)):
                    if not (finite := np.isfinite(block.values)).all():
                        row, column = np.argwhere(~finite)[0]
                        raise self.error(block.lines[row], f"{self.describe(column)} is not a finite number")
                    yield block

    def _parse(self, text: str, lines: Sequence[int]) -> Block | None:
        if self.delimiter != ",":
            text = text.replace(",", ".")
        values = self._parse_in_bulk(text, len(lines))
        if values is not None:
            return Block(values, lines)
        tidied = (_tidy(row, self.delimiter, self.margin) for row in text.split("\n"))
        rows = {line: row for line, row in zip(lines, tidied, strict=True) if row}
        if not rows:
            return None
        values = self._parse_in_bulk("\n".join(rows.values()), len(rows))
        if values is None:
            with np.errstate(over="ignore"):
                values = np.array([self._parse_row(row, line) for line, row in rows.items()], np.float32)
        return Block(values, list(rows))

    def _parse_in_bulk(self, text: str, rows: int) -> NDArray[np.float32] | None:
        """The values, if the text is nothing but a clean table of this many rows."""
        whole = not any(mark in text for mark in ".eEnN")
        # NumPy is several times faster on rows of integers and on very wide rows, and Arrow on the rest.
        numpy_suits = not self.notes and self.width > (1 if whole else 4096)
        try:
            values = self._with_numpy(text, whole) if numpy_suits else self._with_arrow(text)
        except ValueError:
            return None
        return values if values.shape == (rows, self.width) else None

    def _with_numpy(self, text: str, whole: bool) -> NDArray[np.float32]:
        rows, dtype = text.split("\n"), np.int32 if whole else np.float32
        values = np.loadtxt(rows, dtype, comments=None, delimiter=self.delimiter, quotechar='"', ndmin=2)
        return values.astype(np.float32, copy=False)

    def _with_arrow(self, text: str) -> NDArray[np.float32]:
        import pyarrow
        import pyarrow.csv

        names = [str(column) for column in range(self.width)]
        types = {name: pyarrow.float32() for name in names if int(name) not in self.notes}
        content = f"{text}\n".encode()
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
        )
        values = np.zeros((table.num_rows, self.width), np.float32)
        values[:, list(map(int, types))] = np.concatenate([part.to_tensor() for part in table.to_batches()])
        return values

    def _parse_row(self, row: str, line: int) -> list[float]:
        cells = _cells(row, self.delimiter)
        while len(cells) in self.notes:
            cells.append("")
        if len(cells) != self.width:
            count = f"{len(cells)} values" if len(cells) != 1 else f"only {cells[0][:40]!r}"
            raise self.error(line, f"has {count}, but the other rows have {self.width} values")
        for column in self.notes:
            cells[column] = "0"
        for column, cell in enumerate(cells):
            if not _NUMBER.fullmatch(cell):
                cause = f"holds {cell[:40]!r}, which is not a number" if cell else "is empty"
                raise self.error(line, f"{self.describe(column)} {cause}")
        return [float(cell.replace(",", ".")) for cell in cells]


def open_table(path: Path) -> Table:
    """Learn the file's dialect from its first lines."""
    head = _head(path)
    starts = [row[:20_000] for row in head.values()]
    delimiter = max(_DELIMITERS, key=lambda mark: sum(_numbers(_cells(row, mark)) for row in starts))
    rows = {line: cells for line, row in head.items() if (cells := _cells(_tidy(row, delimiter), delimiter))}
    numeric = [line for line, cells in rows.items() if 2 * _numbers(cells) > sum(map(bool, cells))]
    if numeric and _numbers_the_columns(rows[numeric[0]]):
        del numeric[0]
    if not numeric:
        raise InputError(f"{path}: has no rows of numbers" if rows else f"{path}: is empty")

    margin = min(next(i for i, cell in enumerate(rows[line]) if cell) for line in numeric)
    # The commonest length, so that a broken first row is the one blamed.
    width = Counter(len(rows[line]) for line in numeric).most_common(1)[0][0] - margin
    above = {line: cells[margin:] for line, cells in rows.items() if line < numeric[0]}
    header = _header(path, above, width)
    notes = _notes(header, [rows[line][margin:] for line in numeric])
    return Table(path, delimiter, margin, header, width, notes, numeric[0])


def _head(path: Path) -> dict[int, str]:
    """Some of the first lines that are not blank, by their numbers."""
    head: dict[int, str] = {}
    size = 0
    with open_text(path, MAX_BYTES) as file:
        for line in range(1, HEAD_LINES + 1):
            row = _read_line(file, path, line)
            if "\0" in row:
                raise InputError(f"{path}, line {line}: holds binary data, so this is not a CSV file")
            check_size(path, 1, max(len(row.split()) - 1, *map(row.count, _DELIMITERS.strip(" "))))
            if row.strip(_DELIMITERS + '"\n'):
                head[line] = row.removesuffix("\n")
                size += len(row)
            if not row or (size > 20_000 and len(head) >= (12 if size < BLOCK else 4)):
                return head
    if not head:
        raise InputError(f"{path}: its first {HEAD_LINES} lines are blank")
    return head


def _header(path: Path, above: dict[int, list[str]], width: int) -> tuple[str, ...]:
    """Pick the header from the lines above the numbers. The others are titles."""
    for cells in above.values():
        if len(cells) == width:
            return (cells[0].lstrip("# "), *cells[1:])  # np.savetxt writes its header as a comment
    for line, cells in above.items():
        if len(cells) == width - 1 > 1:  # R leaves out the name of the index
            return ("", *cells)
        if len(cells) > max(width / 2, 20):
            raise InputError(f"{path}, line {line}: has {len(cells)} names, but the rows have {width} values")
        if len(re.findall(r"\d+", " ".join(cells))) > max(width / 2, 12):
            raise InputError(f"{path}, line {line}: has too many numbers for a title, but is no valid row")
    return ()


def _notes(header: tuple[str, ...], rows: list[list[str]]) -> frozenset[int]:
    """Columns with no number in them or in their name: a pixel's name has one, so it is never dropped."""
    unnumbered = (column for column, name in enumerate(header) if not re.search(r"\d", name))
    cells = {column: [row[column] for row in rows if column < len(row)] for column in unnumbered}
    return frozenset(column for column in cells if any(cells[column]) and not _numbers(cells[column]))


def _read_line(file: TextIO, path: Path, line: int) -> str:
    row = file.readline(MAX_LINE)
    if len(row) == MAX_LINE:
        raise InputError(f"{path}, line {line}: is longer than the limit of {in_units(MAX_LINE)}")
    return row


def _tidy(row: str, delimiter: str, margin: int = 0) -> str:
    """The row without padding and empty cells at its end; "" if it is blank."""
    if not row.strip(f'{delimiter}" \t\x1a'):
        return ""
    row = " ".join(row.split()) if delimiter == " " else row.rstrip(f"{delimiter} \t\x1a")
    for word, digit in _BOOLEANS.items():
        row = row.replace(word, digit)
    return row.removeprefix(delimiter * margin)


def _cells(row: str, delimiter: str) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # one huge cell: this is not the delimiter
        return [row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _numbers(cells: list[str]) -> int:
    return sum(1 for cell in cells if _NUMBER.fullmatch(cell))


def _numbers_the_columns(cells: list[str]) -> bool:
    """Whether this is pandas' default header: 0, 1, 2, …, which restarts where two frames were joined."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 8]
    jumps = [after for before, after in pairwise(numbers) if after != before + 1]
    long_enough = len(numbers) >= max(5 if jumps else 3, len(cells) - 2)
    return long_enough and numbers[0] <= 1 and jumps in ([], [0])
