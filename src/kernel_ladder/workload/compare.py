"""Comparing every element of a result with its reference, and saying how a wrong one is wrong."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from kernel_ladder.errors import WrongResult
from kernel_ladder.workload.precision import is_floating

CHUNK = 1 << 16  # elements compared at a time, so that the temporaries stay in cache
TASK, THREADS = 32 * CHUNK, min(6, os.cpu_count() or 1)
_describing = ContextVar("describing", default=True)


@contextmanager
def undescribed() -> Iterator[None]:
    """For results that are wrong on purpose. Saying how takes several passes over a large one."""
    token = _describing.set(False)
    try:
        yield
    finally:
        _describing.reset(token)


def compare(
    name: str,
    got: np.ndarray,
    want: np.ndarray,
    tolerance: float,
    scale: float | np.ndarray = 1.0,
    relative: bool = False,
) -> float:
    """Return the largest |got - want| / scale, or raise `WrongResult` if it is above `tolerance`.

    `scale` is the size of the data behind each element: a number, or an array that broadcasts to `want`.
    With `relative`, |want| is added to it. An infinity is right only where the same one is expected.
    """
    if tolerance == 0 and np.array_equal(got, want):
        return 0.0
    got, want = np.atleast_1d(got), np.atleast_1d(want)
    flat_got, flat_want = got.reshape(-1), want.reshape(-1)
    scale = np.maximum(scale, np.finfo(np.float64).tiny)
    if np.ndim(scale) or relative:
        scale_of = _parts_of(np.asarray(scale), want.shape)
        error = largest_error(
            want.size, lambda part: _errors(flat_got[part], flat_want[part], scale_of(part), relative)
        )
    else:
        error = largest_error(want.size, lambda part: np.subtract(flat_got[part], flat_want[part], dtype=np.float64))
        error /= float(scale)
    if tolerance and error <= tolerance:  # False for NaN
        return error
    if tolerance < error < np.inf and not _describing.get():
        raise WrongResult(f"{name} is wrong")
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(got == want, 0, _errors(got, want, scale, relative))
        wrong = ~(errors <= tolerance) if tolerance else got != want
        if not wrong.any():
            return float(errors.max())
        first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        pattern = _pattern(got, want, wrong, tolerance * np.max(scale), tolerance * relative)
    bound = f" (error {error:.2g}, tolerance {tolerance:.2g})" if tolerance and np.isfinite(error) else ""
    raise WrongResult(
        f"{name}{list(first)} is {_spelt(got[first])}, expected {_spelt(want[first])}; "
        f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong{bound}{f': {pattern}' if pattern else ''}"
    )


def largest_error(size: int, errors: Callable[[slice], np.ndarray]) -> float:
    """The largest magnitude, or NaN, among `size` errors that are worked out a part at a time, on several threads."""

    def worst(first: int) -> float:
        parts = (slice(start, start + CHUNK) for start in range(first, min(first + TASK, size), CHUNK))
        with np.errstate(invalid="ignore", over="ignore"):
            return np.max([(found.max(), -found.min()) for found in map(errors, parts)])

    with ThreadPoolExecutor(THREADS) as pool:
        return abs(float(np.max(list((pool.map if size > TASK else map)(worst, range(0, size, TASK))), initial=0)))


def _parts_of(scale: np.ndarray, shape: tuple[int, ...]) -> Callable[[slice], np.ndarray]:
    """Slices of `scale` as it broadcasts, flattened. Only the rows that a slice touches are spelt out."""
    if not scale.ndim:
        return lambda part: scale
    width = shape[-1]
    by_row = np.broadcast_to(scale, (*shape[:-1], scale.shape[-1])).reshape(-1, scale.shape[-1])
    rows = np.broadcast_to(by_row, (len(by_row), width))

    def part_of(part: slice) -> np.ndarray:
        first, skipped = divmod(part.start, width)
        return rows[first : -(-part.stop // width)].reshape(-1)[skipped : skipped + part.stop - part.start]

    return part_of


def _errors(got: np.ndarray, want: np.ndarray, scale: float | np.ndarray, relative: bool) -> np.ndarray:
    errors = np.subtract(got, want, dtype=np.float64)
    np.abs(errors, out=errors)
    errors /= scale + np.abs(want, dtype=np.float64) if relative else scale
    return errors


def _spelt(value: np.generic) -> str:
    return str(value) if value.dtype.kind in "biu" else f"{float(value):.9g}"


def _pattern(got: np.ndarray, want: np.ndarray, wrong: np.ndarray, slack: float, share: float) -> str:
    is_poison = (np.ascontiguousarray(got[wrong]).view(np.uint8) == 0xFF).all()
    is_rounded = is_floating(got.dtype)
    got, want = got.astype(np.float64), want.astype(np.float64, copy=False)
    values = got[wrong]
    found = []
    if is_poison:
        # Arithmetic passes a NaN's bits on, so a sum into the poisoned output looks just like no write at all.
        read = ", or read before it was written, as by a sum that does not start from zero" if is_rounded else ""
        found.append(f"never written{read}")
    elif not np.isfinite(values).all():
        found.append("NaN or infinity, often from reading past an end of a buffer, or memory that was never written")
    elif not got.any():
        found.append("all zeros")
    elif got.ndim >= 2 and np.allclose(got.reshape(-1), want.swapaxes(-1, -2).reshape(-1), rtol=share, atol=slack):
        found.append("transposed")
    elif is_rounded and np.abs(values - want[wrong]).max() < 4e-3 * np.abs(want).max():
        found.append("close, as if computed in a lower precision than the one declared")
    units = ["element"] if got.ndim == 1 else ["column", "row"]
    for axis, unit in zip((got.ndim - 1, got.ndim - 2), units, strict=False):
        hit = wrong.any(axis=tuple(other for other in range(got.ndim) if other != axis))
        count = hit.size - int(hit.argmax())
        if count <= hit.size / 2:
            found.append(f"last {unit} only" if count == 1 else f"last {count} {unit}s only")
    return ", ".join(found)
