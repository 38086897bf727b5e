"""Lines of CSV to cells, with Arrow's parser.

Arrow gets one cell a line, and a mark after each row. As a table it would refuse titles and ragged rows, and its cost
for each column would dominate on images of 100,000 pixels.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

_MARK, _UNUSED = "\x1e", "\x1f"
_ROW_END = f'{_MARK}"'  # plain text, unless its row left a quote open, which it then closes
_BOOLEANS = {"True": "1", "TRUE": "1", "False": "0", "FALSE": "0"}  # as pandas, R and spreadsheets write one-hot


def _parse(text: str, delimiter: str, kind: pa.DataType) -> pa.Array:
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
