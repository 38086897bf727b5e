"""Label columns to class indices, and telling a column of labels from a corner pixel."""

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.formats.image_limits import MAX_CLASSES, check_size
from kernel_ladder.data.formats.table import Block, Table
from kernel_ladder.errors import InputError


def is_one_hot(rows: NDArray[np.float32]) -> NDArray[np.bool_]:
    return ((rows == 1).sum(axis=1) == 1) & (np.count_nonzero(rows, axis=1) == 1)


def _is_class(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    return (values >= 0) & (values < MAX_CLASSES) & (values % 1 == 0)


def read_labels(table: Table, columns: list[int]) -> NDArray[np.int32]:
    """Read one column of class indices, or several one-hot columns."""
    _check_classes(table, len(columns))
    parts, count = [], 0
    for block in table.blocks():
        parts.append(_classes(table, block, columns).astype(np.int32))
        count += len(block.lines)
        check_size(table.path, count, table.width - len(columns))
    return np.concatenate(parts)


def read_flat_labels(table: Table) -> NDArray[np.int32]:
    """Read one-hot labels that come one number a line. The class count is the lines for each 1."""
    ones, lines, count = [], [], 0
    for block in table.blocks():
        values = block.values[:, 0]
        if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
            raise table.error(block.lines[wrong[0]], f"a one-hot label is 0 or 1, not {values[wrong[0]]:g}")
        rows = np.flatnonzero(values)
        ones.append(rows + count)
        lines.append(np.asarray(block.lines)[rows])
        count += len(values)
        check_size(table.path, sum(map(len, ones)), 1)
    samples = sum(map(len, ones))
    if not samples:
        raise InputError(f"{table.path}: has no 1, so these are not one-hot labels")
    classes = round(count / samples)
    _check_classes(table, classes)
    labels = np.concatenate(ones) - classes * np.arange(samples)
    cause = f"each group of {classes} lines should hold one 1"
    if len(wrong := np.flatnonzero((labels < 0) | (labels >= classes))):
        raise table.error(np.concatenate(lines)[wrong[0]], f"{cause}, but this 1 is out of step")
    if count != samples * classes:
        raise table.error(block.lines[-1], f"{cause}, but {count:,} lines hold {samples:,}")
    return labels.astype(np.int32)


def label_end(table: Table, first: int, last: int) -> int:
    """Which end column has the labels. All rows count, since files are often sorted by label."""
    parts, count = [], 0
    for block in table.blocks():
        parts.append(block.values[:, [first, last]])
        count += len(block.lines)
        check_size(table.path, count, last - first)
    ends = dict(zip((first, last), np.concatenate(parts).T, strict=True))
    varying = [column for column, values in ends.items() if values.min() < values.max()]
    if not varying:
        raise table.error(
            table.first_line,
            "the file has no labels, or one class only: neither the first nor the last column ever changes. "
            "If the labels are in another, set label_column",
        )
    candidates = varying if len(varying) == 1 else [c for c in varying if _uses_every_class(ends[c])]
    if len(candidates) == 1:
        values = ends[candidates[0]]
        # Real corners are nearly always background, though not always.
        lopsided = np.unique(values, return_counts=True)[1].max() > 0.9 * len(values)
        if not lopsided or (len(varying) == 1 and _uses_every_class(values)):
            return candidates[0]
    raise table.error(
        table.first_line,
        "cannot tell whether the first or the last column is the label; set label_column to first or last",
    )


def _uses_every_class(values: NDArray[np.float32]) -> bool:
    """Labels fill 0..n or 1..n, and pixels seldom do. A few bad values are left for `read_labels` to name."""
    valid = _is_class(values)
    used = np.unique(values[valid])
    return bool(valid.mean() > 0.9 and used[0] <= 1 and used[-1] <= 100 and (np.diff(used) == 1).all())


def _check_classes(table: Table, classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"{table.path}: {classes:,} classes is over the limit of {MAX_CLASSES:,}")


def _classes(table: Table, block: Block, columns: list[int]) -> NDArray[np.number]:
    values = block.values.take(columns, axis=1)
    valid = is_one_hot(values) if len(columns) > 1 else _is_class(values[:, 0])
    if valid.all():
        return values.argmax(axis=1) if len(columns) > 1 else values[:, 0]
    row = int(valid.argmin())
    found = " ".join(f"{value:g}" for value in values[row, :20])
    if len(columns) > 1:
        cause = f"the one-hot label must be a single 1 among 0s, but is {found}"
    else:
        column = table.describe(columns[0])
        cause = f"the label in {column} is {found}, not a whole number in 0..{MAX_CLASSES - 1}"
    raise table.error(block.lines[row], cause)
