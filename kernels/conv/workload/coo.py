"""COO text: for each slice a label, then `NNZ:`, `Data:`, `Row:` and `Col:` lines."""

import re
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from kernel_ladder import InputError

from .slices import NUMBER_STARTS, Line, Slices, quote, split_fields

KEYS = ("NNZ", "Data", "Row", "Col")
KEYED_LINE = re.compile(r"(nnz|data|row|col)\s*:(.*)", re.IGNORECASE | re.ASCII)
FIELD_WIDTH = 4  # of the files whose fields have a fixed width
FIXED_FIELD = re.compile(r" *-?(0|[1-9][0-9]*)")


def parse(lines: Iterable[Line], slices: Slices, size: int | None) -> np.ndarray:
    lists = {key: array("h") for key in KEYS[1:]}
    counts = array("q")
    line_of = {key: array("q") for key in KEYS[1:]}  # for each slice
    remaining = iter(lines)
    for number, text in remaining:
        is_title = not slices.count and text[:3].lower() != "nnz"
        if is_title or not (KEYED_LINE.match(text) or text[0] in NUMBER_STARTS):
            slices.label(number, text)
            continue
        declared = _after_key(slices, "NNZ", number, text).strip()
        slices.begin(number)
        if not (declared.isascii() and declared.isdecimal() and len(declared) < 19):
            raise slices.error(number, f"NNZ must be a count, not {quote(declared)}")
        counts.append(int(declared))
        for key, values in lists.items():
            number, text = next(remaining, (number, ""))
            fields = _fields(_after_key(slices, key, number, text), counts[-1])
            if len(fields) != counts[-1]:
                raise slices.error(number, f"NNZ is {counts[-1]}, but {key} lists {len(fields)}")
            slices.append_integers(values, number, fields)
            line_of[key].append(number)
    slices.require_complete()

    data, rows, columns = (np.frombuffer(values, np.int16) for values in lists.values())
    height, width = (size, size) if size else _infer_size(slices, rows, columns)
    shape = slices.shape(height, width)
    owners = np.repeat(np.arange(slices.count), counts)
    for key, indices, limit in (("Row", rows, height), ("Col", columns, width)):
        for entry in np.flatnonzero((indices < 0) | (indices >= limit))[:1]:
            raise slices.error(line_of[key][owners[entry]], f"{key} index {indices[entry]} is outside 0 to {limit - 1}")
    places = (owners * height + rows) * width + columns
    order = places.argsort(kind="stable")
    for entry in order[1:][np.diff(places[order]) == 0][:1]:
        raise slices.error(line_of["Row"][owners[entry]], f"row {rows[entry]}, column {columns[entry]} is listed twice")
    dense = np.zeros(shape, np.int16)
    dense.reshape(-1)[places] = data
    return dense


def render(values: np.ndarray) -> Iterator[str]:
    """The text of each slice of a 3-D input or of 4-D filters."""
    stored = values != 0
    height, width = values.shape[-2:]
    if height != width or not (stored[..., -1, :].any() and stored[..., -1].any()):
        stored[..., -1, -1] = True  # so that the file shows its size
    for index in np.ndindex(values.shape[:-2]):
        rows, columns = stored[index].nonzero()
        lists = [len(rows)], values[index][rows, columns].tolist(), rows.tolist(), columns.tolist()
        heading = f"Filter{index[0]}\n" if values.ndim == 4 and index[1] == 0 else ""
        body = "".join(" ".join([f"{key}:", *map(str, items)]) + "\n" for key, items in zip(KEYS, lists, strict=True))
        yield f"{heading}Channel{index[-1]}\n{body}"


def _after_key(slices: Slices, key: str, number: int, text: str) -> str:
    found = KEYED_LINE.match(text)
    if not found or found[1].lower() != key.lower():
        raise slices.error(number, f"expected `{key}:`, but {f'found {quote(text)}' if text else 'the file ends'}")
    return found[2]


def _fields(text: str, count: int) -> list[str]:
    fields = split_fields(text)
    if len(fields) < count and len(text) == 1 + FIELD_WIDTH * count and text[0] == " ":
        # A four-digit value fills its field and touches the one before, with no minus sign to part them.
        fixed = [text[start : start + FIELD_WIDTH] for start in range(1, len(text), FIELD_WIDTH)]
        if all(map(FIXED_FIELD.fullmatch, fixed)):
            return fixed
    return fields


def _infer_size(slices: Slices, rows: np.ndarray, columns: np.ndarray) -> tuple[int, int]:
    """The largest indices give the size if they make a square, or if every slice lists their corner."""
    height, width = (int(indices.max(initial=0)) + 1 for indices in (rows, columns))
    in_corner = np.count_nonzero((rows == height - 1) & (columns == width - 1))
    if slices.of_filters:
        is_settled = height == width and height % 2 == 1
    else:
        is_settled = height == width or in_corner == slices.count
    if not (len(rows) and is_settled):
        reach = f"its indices reach row {height - 1} and column {width - 1}" if len(rows) else "it has no entries"
        parameter = "filter_size" if slices.of_filters else "size"
        raise InputError(f"{slices.path}: the size of a slice is unclear, since {reach}; set `{parameter}`")
    return height, width
