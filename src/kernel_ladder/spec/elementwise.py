"""Comparing every element of a result with its reference, and saying how a wrong one is wrong."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kernel_ladder.errors import WrongResult

CHUNK = 1 << 16  # elements compared at a time, so that the temporaries stay in cache
TASK, THREADS = 32 * CHUNK, min(6, os.cpu_count() or 1)


def compare(name: str, got: np.ndarray, want: np.ndarray, tolerance: float, scale: float | np.ndarray = 1.0) -> float:
    """Return the largest |got - want| / scale, or raise `WrongResult` if it is above `tolerance`.

    `scale` is the size of the data behind each element: a number, or an array that broadcasts to `want`.
    """
    flat_got, flat_want = got.reshape(-1), want.reshape(-1)
    scale = np.maximum(scale, np.finfo(np.float64).tiny)
    flat_scale = np.broadcast_to(scale, want.shape).reshape(-1)
    if np.ndim(scale):
        error = largest_error(want.size, lambda part: _errors(flat_got[part], flat_want[part], flat_scale[part]))
    else:
        error = largest_error(want.size, lambda part: np.subtract(flat_got[part], flat_want[part], dtype=np.float64))
        error /= float(scale)
    if error <= tolerance:  # False for NaN
        return error
    with np.errstate(invalid="ignore", over="ignore"):
        wrong = ~(_errors(got, want, scale) <= tolerance)
        first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        pattern = _pattern(got, want, wrong, tolerance * np.max(scale))
    bound = f" (error {error:.2g}, tolerance {tolerance:.2g})" if tolerance and np.isfinite(error) else ""
    raise WrongResult(
        f"{name}{list(first)} is {got[first]:.9g}, expected {want[first]:.9g}; "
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


def _errors(got: np.ndarray, want: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    errors = np.subtract(got, want, dtype=np.float64)
    np.abs(errors, out=errors)
    errors /= scale
    return errors


def _pattern(got: np.ndarray, want: np.ndarray, wrong: np.ndarray, slack: float) -> str:
    values = np.ascontiguousarray(got[wrong])
    found = []
    if (values.view(np.uint8) == 0xFF).all():
        found.append("never written")
    elif not np.isfinite(values).all():
        found.append("NaN or infinity, often from reading memory that was never written")
    elif not got.any():
        found.append("all zeros")
    elif got.ndim >= 2 and np.allclose(got.reshape(-1), want.swapaxes(-1, -2).reshape(-1), rtol=0, atol=slack):
        found.append("transposed")
    elif got.dtype.kind == "f" and np.abs(values - want[wrong]).max() < 4e-3 * np.abs(want).max():
        found.append("close, as if computed in a lower precision than the one declared")
    units = ["element"] if got.ndim == 1 else ["column", "row"]
    for axis, unit in zip((got.ndim - 1, got.ndim - 2), units, strict=False):
        hit = wrong.any(axis=tuple(other for other in range(got.ndim) if other != axis))
        count = hit.size - int(hit.argmax())
        if count <= hit.size / 2:
            found.append(f"last {unit} only" if count == 1 else f"last {count} {unit}s only")
    return ", ".join(found)
