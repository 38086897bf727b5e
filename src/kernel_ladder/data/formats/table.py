"""Rows of numbers from any format, in blocks that know where in their file they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from kernel_ladder.errors import InputError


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
