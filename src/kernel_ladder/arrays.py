"""Arrays by name, and hashing, filling, copying and storing them. Large ones get several threads."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

Arrays = dict[str, np.ndarray]
Layout = Mapping[str, tuple[tuple[int, ...], str]]
Strides = Mapping[str, tuple[int, ...]]  # in elements
PART_BYTES = 8 << 20
CACHE_LINE = 64
THREADS = min(8, os.cpu_count() or 1)
CHUNK = 1 << 16  # elements worked on at a time, so that the temporaries stay in cache
LARGE = 1 << 24  # elements, from which the harness avoids whole copies
Value = TypeVar("Value")


class Layouts(NamedTuple):
    """All that a variant is set up from, beside the sizes."""

    inputs: Layout
    outputs: Layout
    strides: Strides


class InParts(ABC):
    """An array that is not in the host's memory. It is read in row-major order, `step` elements at a time."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, step: int, threads: int = 1) -> None:
        self.shape, self.dtype, self.size, self.step, self.threads = shape, dtype, math.prod(shape), step, threads

    @abstractmethod
    def read(self, start: int) -> np.ndarray: ...

    def astype(self, dtype: Any) -> np.ndarray:
        whole = np.empty(self.size, dtype)
        for_each_part(whole.__setitem__, self)
        return whole.reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.astype(dtype or self.dtype)


def for_each_part(work: Callable[..., Value], *arrays: Any) -> list[Value]:
    """`work(place, *parts)` over arrays of one size, flattened. Large ones get several threads."""
    remote = [array for array in arrays if isinstance(array, InParts)]
    step, threads = (remote[0].step, remote[0].threads) if remote else (CHUNK, THREADS)
    flat = [array if isinstance(array, InParts) else array.reshape(-1) for array in arrays]

    def on_parts(starts: range) -> list[Value]:
        found = []
        for start in starts:
            place = slice(start, start + step)
            parts = [array.read(start) if isinstance(array, InParts) else array[place] for array in flat]
            with np.errstate(all="ignore"):
                found.append(work(place, *parts))
        return found

    starts, batch = range(0, arrays[0].size, step), max(1, 32 * CHUNK // step)
    if len(starts) <= batch or threads == 1:
        return on_parts(starts)
    with ThreadPoolExecutor(threads) as pool:
        batches = pool.map(on_parts, (starts[first : first + batch] for first in range(0, len(starts), batch)))
        return [value for found in batches for value in found]


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def layout_of(arrays: Mapping[str, np.ndarray]) -> Layout:
    return {name: (array.shape, array.dtype.name) for name, array in arrays.items()}


def strided_view(flat: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    """`strides` are in elements."""
    return np.ndarray(shape, flat.dtype, flat.view(np.uint8), strides=[step * flat.itemsize for step in strides])


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view of a contiguous array. Python's buffer protocol knows none of ml_dtypes' types."""
    return array.reshape(-1).view(np.uint8)


def plain_type(dtype: np.dtype) -> np.dtype:
    """A type of the same size that PyTorch takes from NumPy. View the tensor as `getattr(torch, dtype.name)`."""
    return np.dtype(f"i{dtype.itemsize}") if dtype.type.__module__ == "ml_dtypes" else dtype


def host_digest(array: np.ndarray) -> str:
    # The sparse look comes first and is instant, so a thread that is still writing cannot keep ahead of it.
    flat = array.reshape(-1)
    glimpse = flat[:: -max(1, flat.size // 1024)].tobytes()
    return xxhash.xxh3_64_hexdigest(b"".join([glimpse, *_for_parts(flat, _part_digest)]))


def fill_bytes(array: np.ndarray, byte: int) -> None:
    _for_parts(array.reshape(-1), lambda part: part.fill(byte))


def copy_values(target: np.ndarray, source: np.ndarray) -> None:
    """Into a contiguous array of the same shape, and of any type."""
    count = source.nbytes // PART_BYTES + 1
    parts = (np.array_split(array.reshape(-1), count) for array in (target, source))
    with ThreadPoolExecutor(THREADS) as pool:
        list((pool.map if count > 1 else map)(partial(np.copyto, casting="unsafe"), *parts))


def write_arrays(arrays: Arrays, path: Path) -> None:
    """Their bare bytes, for `mapped_arrays`."""
    with path.open("wb") as file:
        for array in arrays.values():
            file.write(as_bytes(np.ascontiguousarray(array, array.dtype.name)).data)
            file.write(bytes(CACHE_LINE - array.nbytes % CACHE_LINE))


def mapped_arrays(path: Path, layout: Layout) -> Arrays:
    """Nothing is copied, as it would be from an .npz file, so the jobs that read one answer share its memory."""
    whole, start, arrays = np.memmap(path, mode="c"), 0, Arrays()
    for name, (shape, dtype) in layout.items():
        arrays[name] = np.ndarray(shape, dtype, whole, start)
        start += round_up(arrays[name].nbytes + 1, CACHE_LINE)
    return arrays


def _part_digest(part: np.ndarray) -> bytes:
    digest = xxhash.xxh3_64()
    digest.update(part.data)  # Unlike the one-call functions, this lets other threads run.
    return digest.digest()


def _for_parts(flat: np.ndarray, work: Callable[[np.ndarray], Value]) -> list[Value]:
    whole = flat.view(np.uint8)
    if whole.size <= PART_BYTES:
        return [work(whole)]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, (whole[start : start + PART_BYTES] for start in range(0, whole.size, PART_BYTES))))
