"""Rows of numbers from any format, and reading their columns as labels or as pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.data.opening import MAX_CLASSES, MAX_TOTAL_PIXELS, check_size
from kernel_ladder.errors import InputError

_ROUNDING = 1e-3  # how far printed floats may stray from a whole number or the end of a scale


@dataclass(frozen=True)
class Block:
    values: NDArray[np.float32]  # rows × columns
    lines: Sequence[int]  # of each row, from 1


@dataclass(frozen=True)
class Table:
    path: Path
    header: tuple[str, ...]  # empty, or a name for each column
    width: int
    notes: frozenset[int]  # named columns of text, such as file names, which read as 0
    first_line: int  # of the numbers
    ends_blank: bool = field(default=False, kw_only=True)  # an unnamed, empty column follows the last
    row_word: ClassVar[str] = "row"

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, {self.row_word} {line}: {cause}")

    def describe(self, column: int) -> str:
        """Name a column as `label_column` would."""
        name = f" ({self.header[column][:40]!r})" if self.header and self.header[column] else ""
        return f"column {column}{name}"

    def blocks(self) -> Iterator[Block]:
        """Every row, from the start. All values are finite."""
        for block in self._blocks():
            if not (finite := np.isfinite(block.values)).all():
                row, column = np.argwhere(~finite)[0]
                raise self.error(block.lines[row], f"{self.describe(column)} is not a finite number")
            yield block

    def _blocks(self) -> Iterator[Block]:
        raise NotImplementedError


@dataclass(frozen=True)
class ArrayTable(Table):
    values: NDArray[np.number]

    @classmethod
    def of(cls, path: Path, array: NDArray[np.number]) -> "ArrayTable":
        """A row for each index of the first axis."""
        values = array.reshape(len(array), -1)
        return cls(path, (), values.shape[1], frozenset(), 1, values)

    def _blocks(self) -> Iterator[Block]:
        step = (1 << 20) // self.width + 1
        for start in range(0, len(self.values), step):
            values = self.values[start : start + step].astype(np.float32)
            yield Block(values, range(start + 1, start + 1 + len(values)))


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


class Scale(NamedTuple):
    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:g}..{self.white:g}"


BYTES, UNIT, SIGNED = Scale(0, 255), Scale(0, 1), Scale(-1, 1)


def chosen_scale(pixel_max: float | None) -> Scale | None:
    return None if pixel_max is None else Scale(0, pixel_max)


def refuse_if_dim(path: Path, brightest: float, scale: Scale) -> None:
    """Dim images and another scale look the same, and a network learns nothing from the wrong reading."""
    if 0 < brightest < scale.white / 2:
        raise InputError(
            f"{path}: the brightest pixel is {brightest:g}, so the scale is in doubt. Set pixel_max to the value of "
            f"white: pixel_max={brightest:g}, or pixel_max={scale.white:g} if these are dim images in {scale}"
        )


@dataclass
class _ScaleClues:
    """What the pixels read so far say about their scale."""

    above_one: str = ""  # the first such pixel and its line
    below_zero: str = ""
    negatives: int = 0
    zeros: int = 0
    brightest: float = 0.0

    def add(self, pixels: NDArray[np.float32], table: Table, block: Block) -> Scale:
        self.brightest = max(self.brightest, float(pixels.max()))
        if not self.above_one:
            above, below = pixels > 1 + _ROUNDING, pixels < -_ROUNDING
            self.above_one = _first(above, pixels, table, block)
            self.below_zero = self.below_zero or _first(below, pixels, table, block)
            self.negatives += int(np.count_nonzero(below))
            self.zeros += int(np.count_nonzero(pixels == 0))
        return BYTES if self.above_one else SIGNED if self.below_zero else UNIT


def _first(where: NDArray[np.bool_], pixels: NDArray[np.float32], table: Table, block: Block) -> str:
    row, column = divmod(int(where.argmax()), where.shape[1])
    return f"{table.row_word} {block.lines[row]} has {pixels[row, column]:g}" if where[row, column] else ""


def read_pixels(table: Table, columns: list[int], scale: Scale | None = None) -> NDArray[np.uint8]:
    """Read the columns as rows × columns bytes, on the given scale or else the one that the values show."""
    clues = _ScaleClues()
    # Nearly always one pass: it starts again only if a later block shows a wider scale than the first.
    while (content := _read_on_one_scale(table, columns, scale, clues)) is None:
        clues.negatives = clues.zeros = 0
    # Zero is mid-grey in -1..1, so it is rare there. One stray sign must not rescale a file of 0..1.
    rare = clues.negatives < max(clues.zeros, len(content) / 1000)
    if clues.below_zero and rare:
        raise InputError(
            f"{table.path}: {clues.below_zero}, which is outside {UNIT}, "
            f"but too few pixels are negative for a scale of {SIGNED}"
        )
    if not clues.below_zero:
        refuse_if_dim(table.path, clues.brightest, BYTES if clues.above_one else UNIT)
    return np.frombuffer(content, np.uint8).reshape(-1, len(columns))


def _read_on_one_scale(table: Table, columns: list[int], given: Scale | None, clues: _ScaleClues) -> bytearray | None:
    content, used = bytearray(), None
    for block in table.blocks():
        pixels = block.values.take(columns, axis=1)
        scale = given or clues.add(pixels, table, block)
        if used not in (None, scale):
            return None
        used = scale
        wrong = (pixels < scale.black - _ROUNDING) | (pixels > scale.white + _ROUNDING)
        if scale is BYTES:
            wrong |= np.abs(pixels - np.rint(pixels)) > _ROUNDING
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            kind = "a whole number in" if scale is BYTES else "in"
            reason = f" (the scale, since {clues.above_one})" if clues.above_one else ""
            cause = f"holds the pixel {pixels[row, column]:g}, which is not {kind} {scale}{reason}"
            if pixels[row, column] > 0:
                cause += "; set pixel_max to the value of white"
            raise table.error(block.lines[row], f"{table.describe(columns[column])} {cause}")
        levels = (pixels - scale.black) * (255 / (scale.white - scale.black))
        content += np.rint(levels).astype(np.uint8).tobytes()
        if len(content) > MAX_TOTAL_PIXELS:
            raise table.error(block.lines[-1], f"is past the limit of {MAX_TOTAL_PIXELS:,} pixels in all")
    return content
