"""Reading and writing conv's inputs and filters, as dense text or COO. This is public: see docs/workloads/conv.md."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kernel_ladder import InputError, atomic_path, open_text

from . import coo, dense_text
from .slices import MAX_FILE_BYTES, MAX_LABEL_LINES, Slices, numbered_lines

__all__ = ["read_filters", "read_input", "write_coo", "write_dense"]


def read_input(path: str | Path, size: int | None = None) -> np.ndarray:
    """An int16 array (channels, height, width), from either format. `size` is the side of a square map."""
    return _read(Slices(Path(path), of_filters=False), size)


def read_filters(path: str | Path, size: int | None = None) -> np.ndarray:
    """An int16 array (filters, channels, size, size), from either format."""
    return _read(Slices(Path(path), of_filters=True), size)


def write_dense(path: str | Path, values: ArrayLike) -> None:
    """Write a 3-D input or 4-D filters as dense text."""
    _write(Path(path), np.asarray(values), dense_text.render)


def write_coo(path: str | Path, values: ArrayLike) -> None:
    """Write a 3-D input or 4-D filters as COO."""
    _write(Path(path), np.asarray(values), coo.render)


def _read(slices: Slices, size: int | None) -> np.ndarray:
    with open_text(slices.path, MAX_FILE_BYTES) as file:
        lines = numbered_lines(slices.path, file)
        start = list(islice(lines, MAX_LABEL_LINES + 1))
        is_coo = sum(bool(coo.KEYED_LINE.match(text)) for _, text in start) > 1  # One could be a title.
        return (coo if is_coo else dense_text).parse(chain(start, lines), slices, size)


def _write(path: Path, values: np.ndarray, render: Callable[[np.ndarray], Iterator[str]]) -> None:
    if values.ndim not in (3, 4) or not values.size or values.dtype.kind not in "iu":
        raise InputError(f"{path}: expected a 3-D or 4-D array of integers, not {values.dtype} {values.shape}")
    with atomic_path(path) as partial, partial.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(render(values))
