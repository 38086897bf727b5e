"""Dense text: for each slice a label line, then its rows of integers."""

import math
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from .slices import NUMBER_STARTS, Line, Slices, split_fields


def parse(lines: Iterable[Line], slices: Slices, size: int | None) -> np.ndarray:
    values = array("h")
    width = height = rows = 0  # of every row, of the first slice, and of this slice so far
    first_label = label = 0

    def end_slice() -> None:
        nonlocal height
        height = height or rows
        if rows != height:
            raise slices.error(label, f"this slice has {rows} rows, but the first has {height}")

    for number, text in lines:
        if text[0] not in NUMBER_STARTS:
            slices.label(number, text)
            continue
        if slices.waiting or not slices.count:
            end_slice()
            label, rows = slices.begin(number), 0
            first_label = first_label or label
        fields = split_fields(text)
        slices.append_integers(values, number, fields)
        width = width or len(fields)
        if len(fields) != width:
            raise slices.error(number, f"this row has {len(fields)} values, but the first has {width}")
        rows += 1
    slices.require_complete()
    end_slice()

    # A square slice may be written as one row or one column.
    side = size or (math.isqrt(height * width) if slices.of_filters else None)
    if side:
        if side * side != height * width or min(height, width) not in (1, side):
            wanted = f"{size}×{size}, as was set" if size else "square"
            raise slices.error(first_label, f"the slices are {height}×{width}, not {wanted}")
        height = width = side
    return np.frombuffer(values, np.int16).reshape(slices.shape(height, width))


def render(values: np.ndarray) -> Iterator[str]:
    """The text of each slice of a 3-D input or of 4-D filters."""
    for index in np.ndindex(values.shape[:-2]):
        label = "Filter number-{} channel-{}" if values.ndim == 4 else "channel-{}"
        rows = (" ".join(map(str, row)) for row in values[index].tolist())
        yield "\n".join([label.format(*index), *rows, ""])
