"""Labelled images from tables or arrays: which columns are the labels, the pixels and an index to ignore."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.opening import MAX_CLASSES, check_size, warn
from kernel_ladder.data.table import (
    BYTES,
    SIGNED,
    ArrayTable,
    Scale,
    Table,
    is_one_hot,
    label_end,
    read_flat_labels,
    read_labels,
    read_pixels,
)
from kernel_ladder.errors import InputError

_INDEX_NAME = re.compile(r"|unnamed: ?0(\.\d+)?|index|(image|row)?[ _]?id", re.IGNORECASE)
_LABEL_NAME = re.compile(r"(labels?|class|target|digit|category|y)(?P<one_hot>[ _.-]?\d+)?", re.IGNORECASE)
_ROW_BY_COLUMN = re.compile(r"x?\d+x\d+", re.IGNORECASE)  # R puts an X before "1x1"
_DIGITS = re.compile(r"[0-9]{1,9}")
_USUAL_CLASSES = 10
_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]  # samples × height × width
    labels: NDArray[np.integer]


def read_labelled(table: Table, label_column: str | int | None = None, scale: Scale | None = None) -> Images:
    columns = find_columns(table, label_column)
    labels = read_labels(table, columns.labels)
    if len(columns.labels) == 1 and len(labels) > 1 and labels.min() == labels.max():
        raise table.error(
            table.first_line,
            f"every label in {table.describe(columns.labels[0])} is {labels[0]}, as in a corner pixel; "
            "set label_column to the column that has the labels",
        )
    pixel_columns, shape = arrange_pixels(table, columns.pixels)
    return Images(read_pixels(table, pixel_columns, scale).reshape(-1, *shape), labels)


def read_pair(x: Table, y: Table, written_shape: tuple[int, int] | None = None, scale: Scale | None = None) -> Images:
    """Read either layout. `written_shape` says that the data stage made the files, from images of that shape."""
    if x.width == y.width == 1:
        labels = read_flat_labels(y)
        pixels = read_pixels(x, [0], SIGNED if written_shape else scale)
        shape = written_shape or (math.isqrt(len(pixels) // len(labels)),) * 2
        if len(pixels) != len(labels) * shape[0] * shape[1]:
            raise InputError(
                f"{x.path}: its {len(pixels):,} pixels do not make an image for each of the "
                f"{len(labels):,} labels in {y.path} (a square one, unless image_size.json gives a size)"
            )
    elif x.width == 1 and written_shape not in (None, (1, 1)):
        raise y.error(y.first_line, f"has {y.width} values a line, but {x.path} is flat, with one")
    else:
        labels = read_labels(y, in_class_order(y, without_index(y)))
        columns, shape = arrange_pixels(x, without_index(x))
        pixels = read_pixels(x, columns, scale or (BYTES if written_shape else None))
        check_counts(x.path, len(pixels), y.path, len(labels))
    check_size(x.path, len(labels), shape[0] * shape[1])
    return Images(pixels.reshape(-1, *shape), labels)


def from_arrays(
    x_path: Path, x: NDArray[np.number], y_path: Path, y: NDArray[np.number], scale: Scale | None
) -> Images:
    """Images are flat or not, with or without an axis for their one channel. Labels are indices or one-hot."""
    if y.ndim not in (1, 2) or not y.size:
        raise InputError(f"{y_path}: the labels have the shape {y.shape}; expected (samples,) or (samples, classes)")
    labels = ArrayTable.of(y_path, y)
    pixels = array_pixels(x_path, x, scale)
    check_counts(x_path, len(x), y_path, len(y))
    return Images(pixels, read_labels(labels, list(range(labels.width))))


def array_pixels(path: Path, x: NDArray[np.number], scale: Scale | None) -> NDArray[np.uint8]:
    if x.ndim == 4 and 1 in (x.shape[1], x.shape[3]):
        x = x.squeeze(3 if x.shape[3] == 1 else 1)
    if x.ndim not in (2, 3) or not x.size:
        advice = "convert colour to grey" if x.ndim == 4 else "expected (samples, height, width) or (samples, pixels)"
        raise InputError(f"{path}: the images have the shape {x.shape}; {advice}")
    check_size(path, len(x), x[0].size)
    shape = x.shape[1:] if x.ndim == 3 else image_shape(path, x.shape[1])
    return read_pixels(ArrayTable.of(path, x), list(range(x[0].size)), scale).reshape(-1, *shape)


def check_counts(x_path: Path, images: int, y_path: Path, labels: int) -> None:
    if images != labels:
        raise InputError(f"{x_path}: has {images:,} images, but {y_path} has {labels:,} labels")


@dataclass(frozen=True)
class Columns:
    labels: list[int]  # one column of class indices, or several that are one-hot
    pixels: list[int]


def without_index(table: Table) -> list[int]:
    """Every column of numbers but those that the header names as an index."""
    columns = [column for column in range(table.width) if column not in table.notes]
    while len(columns) > 1 and table.header and _INDEX_NAME.fullmatch(table.header[columns[0]]):
        del columns[0]
    return columns


def find_columns(table: Table, label_column: str | int | None) -> Columns:
    """Take the labels from `label_column`, or else from the header, or else from the width and the values."""
    columns = without_index(table)
    if len(columns) < 2:
        raise _no_labels(table, "it has one value a line")
    choice = _choice(label_column)
    labels = _by_header(table, choice)
    sample = _first_rows(table)
    if columns[0] == 0 and 0 not in labels and _starts_with_index(sample[:, columns]):
        del columns[0]
    if not labels:
        one_hot = _one_hot_width(sample[:, columns])
        if choice == "first":
            labels = columns[:1]
        elif choice == "last" or one_hot:
            labels = columns[-(one_hot or 1) :]
        elif _is_square(len(columns) - 1):
            labels = [label_end(table, columns[0], columns[-1])]
        elif _is_square(len(columns)):
            side = math.isqrt(len(columns))
            raise _no_labels(table, f"its {len(columns)} columns are just the pixels of {side} × {side} images")
        else:
            raise table.error(
                table.first_line,
                f"{len(columns)} values are not a label and a square image, and no header says which is the "
                "label; set label_column to first, last, a name or an index",
            )
    pixels = [column for column in columns if column not in labels]
    if not pixels:
        raise InputError(f"{table.path}: has labels but no pixels; give the folder that also has the images")
    return Columns(labels, pixels)


def labels_beside_images(table: Table, label_column: str | int | None) -> list[int]:
    """The label columns of a table whose pixels are not among its numbers."""
    choice, columns = _choice(label_column), without_index(table)
    if labels := _by_header(table, choice):
        return labels
    if len(columns) == 1 or (columns and choice):
        return columns[:1] if choice == "first" else columns[-1:]
    raise InputError(f"{table.path}: cannot tell which of {', '.join(table.header)} is the label; set label_column")


def _choice(label_column: str | int | None) -> str:
    return "" if label_column is None else str(label_column).strip().casefold()


def _by_header(table: Table, choice: str) -> list[int]:
    labels = [] if choice in ("first", "last") else _chosen(table, choice) if choice else _named(table)
    if table.notes.intersection(labels):
        cause = f"{table.describe(labels[0])} holds text or is empty; number the classes from 0"
        raise table.error(table.first_line, cause)
    return labels


def in_class_order(table: Table, columns: list[int]) -> list[int]:
    """One-hot columns by the numbers in their names, if they all have some."""
    numbers = {column: _numbers_in_name(table, column) for column in columns}
    return sorted(columns, key=numbers.__getitem__) if all(numbers.values()) else columns


def arrange_pixels(table: Table, columns: list[int]) -> tuple[list[int], tuple[int, int]]:
    """The columns in the order that their names count, and the image's height and width."""
    if not table.header:
        return columns, image_shape(table.path, len(columns))
    numbers = {column: _numbers_in_name(table, column) for column in columns}
    stems = {column: _DIGITS.sub("#", table.header[column]).casefold() for column in columns}
    usual, count = Counter(stems.values()).most_common(1)[0]
    if odd := [column for column in columns if stems[column] != usual]:
        counted = [numbers[column] for column in columns if stems[column] == usual]
        if count > len(odd) and not (_is_square(len(columns)) and counted == sorted(counted)):
            raise InputError(f"{table.path}: {table.describe(odd[0])} is neither a pixel nor the label")
        return columns, image_shape(table.path, len(columns))

    places = {place: column for column, place in numbers.items()}
    ordered = [places[place] for place in sorted(places)] if len(places) == len(columns) else columns
    if not all(_ROW_BY_COLUMN.fullmatch(table.header[column]) for column in columns):
        return ordered, image_shape(table.path, len(columns))
    height, width = (len({place[axis] for place in places}) for axis in (0, 1))
    if not height * width == len(places) == len(columns):
        raise InputError(f"{table.path}: the header names {len(columns)} pixels of {height} × {width} images")
    return ordered, (height, width)


def image_shape(path: Path, pixels: int) -> tuple[int, int]:
    """With nothing else to go by, an image is a square if it can be, and otherwise one row."""
    if _is_square(pixels):
        return (math.isqrt(pixels),) * 2
    warn(
        f"{path}: its {pixels} pixels make no square, so each image is read as 1 × {pixels}. Look for a missing or "
        "spare column, or give the size: by a header 1x1,1x2,… (row x column), or by an array's axes"
    )
    return 1, pixels


def _numbers_in_name(table: Table, column: int) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(table.header[column]))) if table.header else ()


def _first_rows(table: Table) -> NDArray[np.float32]:
    rows = (row for block in table.blocks() for row in block.values)
    return np.array(list(islice(rows, _SAMPLE_ROWS)))


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _no_labels(table: Table, why: str) -> InputError:
    if table.ends_blank:
        why += f", and column {table.width} is empty"
    return table.error(
        table.first_line,
        f"the file has no labels: {why}. Give a file with a label "
        "column, or a folder with train_x.csv, train_y.csv, test_x.csv and test_y.csv",
    )


def _chosen(table: Table, choice: str) -> list[int]:
    if re.fullmatch(r"-?\d{1,9}", choice):
        if not -table.width <= int(choice) < table.width:
            raise InputError(f"{table.path}: label_column is {choice}, but the columns are 0..{table.width - 1}")
        return [int(choice) % table.width]
    matches = [column for column, name in enumerate(table.header) if name.casefold() == choice]
    if len(matches) != 1:
        names = table.header if table.width < 6 else (*table.header[:3], "…", *table.header[-2:])
        found = f"the header is {', '.join(names)}" if table.header else "the file has no header"
        raise InputError(
            f"{table.path}: label_column {choice!r} names {len(matches) or 'no'} columns; {found}. "
            "Use first, last, a name or an index from 0"
        )
    return matches


def _named(table: Table) -> list[int]:
    named = {i: match for i, name in enumerate(table.header) if (match := _LABEL_NAME.fullmatch(name))}
    if len(named) > 1 and not all(match["one_hot"] for match in named.values()):
        first, second = (table.describe(column) for column in list(named)[:2])
        raise InputError(f"{table.path}: {first} and {second} could both be the label; set label_column")
    return in_class_order(table, list(named))


def _starts_with_index(sample: NDArray[np.float32]) -> bool:
    """Whether an unnamed first column is an index: it counts the rows, or it seldom repeats and is spare."""
    first, rest = sample[:, 0], sample[:, 1:]
    rows, width = sample.shape
    if width < 3 or len(np.unique(first)) < 0.8 * rows or (first % 1).any():
        return False
    if rows > _USUAL_CLASSES and first[0] <= 1 and (np.diff(first) == 1).all():
        return True
    if _is_square(width - 1) or _is_square(width) or _is_square(width - _USUAL_CLASSES):
        return False
    return _is_square(width - 2) or (_is_square(width - 1 - _USUAL_CLASSES) and _one_hot_width(rest) > 0)


def _one_hot_width(sample: NDArray[np.float32]) -> int:
    """How many one-hot columns follow a square image, or 0. Most rows suffice: the others become errors."""
    width = sample.shape[1]
    counts = [count for count in range(2, min(width, MAX_CLASSES + 1)) if _is_square(width - count)]
    if _is_square(width - 1) or _is_square(width):
        # Black pixels before a last label of 1 also look one-hot.
        counts = [count for count in counts if count == _USUAL_CLASSES]
    return next((count for count in counts if is_one_hot(sample[:, -count:]).mean() > 0.5), 0)
