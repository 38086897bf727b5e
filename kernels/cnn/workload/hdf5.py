"""The cnn workload's HDF5 files: a model (conv1, conv2, fc1, fc2) and a test set (x, y)."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder import InputError, atomic_path

SIDE, CLASSES = 28, 10
MODEL_SHAPES = {"conv1": (5, 5, 1, 32), "conv2": (5, 5, 32, 64), "fc1": (1024, 128), "fc2": (128, CLASSES)}

MAX_IMAGES = 1_000_000
MAX_CHUNK_BYTES = 1 << 30
# Deflate packs real images 5 to 30 times, and a bomb about 1,000 times. Small datasets may pack as they like.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 32 << 20


def read_model(path: Path) -> dict[str, np.ndarray]:
    """The four weight arrays, as float32."""
    with _opened(path) as file:
        return {
            name: _floats(path, name, _dataset(path, file, name, [shape], MODEL_SHAPES))
            for name, shape in MODEL_SHAPES.items()
        }


def read_test_set(path: Path, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` images as float32 (n, 28, 28), and their class indices."""
    with _opened(path) as file:
        x = _dataset(path, file, "x", [("N", SIDE, SIDE, 1), ("N", SIDE, SIDE)], "xy")
        if not 1 <= len(x) <= MAX_IMAGES:
            raise InputError(f"{path}: x has {len(x):,} images; expected 1 to the limit of {MAX_IMAGES:,}")
        y = _dataset(path, file, "y", [(len(x), CLASSES), (len(x),), (len(x), 1)], "xy")
        return _floats(path, "x", x, count).reshape(-1, SIDE, SIDE), _labels(path, y, count)


def write_model(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    _write(path, {name: weights[name].astype(np.float32) for name in MODEL_SHAPES})


def write_test_set(path: Path, images: np.ndarray, labels: np.ndarray) -> None:
    _write(path, {"x": images.astype(np.float32, copy=False)[..., None], "y": np.eye(CLASSES)[labels]})


def _write(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    import h5py

    with atomic_path(path) as partial, h5py.File(partial, "w") as file:
        file.update(arrays)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    if not path.is_file():
        raise InputError(f"{path}: {'is not a regular file' if path.exists() else 'no such file'}")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    # h5py reports damage as any of these, by the part of the library that met it.
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path}: cannot be read as HDF5 ({' '.join(str(error).split())})") from None


def _dataset(path: Path, file: Any, name: str, shapes: list[tuple[Any, ...]], expected: Any) -> Any:
    """The named dataset, unread, if it has one of `shapes`, in which "N" stands for any size."""
    import h5py

    link = file.get(name, getlink=True)
    if link is None:
        found = ", ".join(map(repr, list(file)[:8])) or "nothing"
        raise InputError(f"{path}: has no dataset {name!r}; expected {', '.join(expected)}, but it holds {found}")
    dataset = None if isinstance(link, h5py.ExternalLink) else file[name]
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external:
        raise InputError(f"{path}: {name} must be a dataset stored in this file, not a group or a link to another file")
    shape = dataset.shape or ()
    if shape not in [tuple(shape[0] if size == "N" and shape else size for size in one) for one in shapes]:
        wanted = " or ".join(str(one).replace("'", "") for one in shapes)
        raise InputError(f"{path}: {name} has the shape {shape}; expected {wanted}")
    return dataset


def _read(path: Path, name: str, dataset: Any, rows: int | None, dtype: type) -> np.ndarray:
    """The first rows, after making sure that the file backs the size that its header claims."""
    import h5py

    stored = min(dataset.id.get_storage_size(), path.stat().st_size)
    chunk_bytes = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
    if max(dataset.nbytes, chunk_bytes) > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * stored):
        raise InputError(
            f"{path}: {name} claims {max(dataset.nbytes, chunk_bytes):,} bytes but stores {stored:,}; "
            f"the limit is {MAX_EXPANSION} times what is stored"
        )
    if chunk_bytes > MAX_CHUNK_BYTES:
        raise InputError(f"{path}: {name} has chunks of {chunk_bytes:,} bytes; the limit is {MAX_CHUNK_BYTES:,}")
    if dataset.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED and not _has_every_chunk(dataset):
        raise InputError(f"{path}: {name} was created but not written in full")
    return dataset.astype(dtype)[:rows]


def _has_every_chunk(dataset: Any) -> bool:
    if dataset.chunks is None:
        return False
    wanted = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() >= wanted


def _floats(path: Path, name: str, dataset: Any, rows: int | None = None) -> np.ndarray:
    if dataset.dtype.kind != "f":
        hint = "; divide pixels of 0 to 255 by 255" if name == "x" else ""
        raise InputError(f"{path}: {name} holds {dataset.dtype}; expected float32 or float64{hint}")
    array = _read(path, name, dataset, rows, np.float32)
    if not np.isfinite(array).all():
        first = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        raise InputError(f"{path}: {name}{list(map(int, first))} is {array[first]}; expected a finite float32")
    return array


def _labels(path: Path, dataset: Any, rows: int | None) -> np.ndarray:
    if dataset.dtype.kind not in "fiub":
        raise InputError(f"{path}: y holds {dataset.dtype}; expected numbers")
    y = _read(path, "y", dataset, rows, np.float64)
    y = y.reshape(len(y), -1)
    if y.shape[1] == CLASSES:
        labels, expected = y.argmax(axis=1), "one 1 and nine 0s"
        valid = (y == np.eye(CLASSES)[labels]).all(axis=1)
    else:
        labels, expected = y[:, 0], "a whole number from 0 to 9"
        valid = np.isin(labels, np.arange(CLASSES))
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(f"{path}: y[{row}] is {' '.join(f'{value:g}' for value in y[row])}; expected {expected}")
    return labels.astype(np.int32)
