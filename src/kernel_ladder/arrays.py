"""Arrays by name, and hashing, filling and copying them. Large ones get several threads."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import xxhash

Arrays = dict[str, np.ndarray]
Layout = Mapping[str, tuple[tuple[int, ...], str]]
Strides = Mapping[str, tuple[int, ...]]  # in elements
PART_BYTES = 8 << 20
THREADS = min(8, os.cpu_count() or 1)
Value = TypeVar("Value")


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
