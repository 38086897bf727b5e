"""Comparing every element of a result with its reference, a part at a time, and saying how a wrong one is wrong."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import ml_dtypes
import numpy as np

from kernel_ladder.arrays import Arrays, InParts, for_each_part
from kernel_ladder.errors import WrongResult
from kernel_ladder.workload.precision import PRECISIONS, is_floating

_describing = ContextVar("describing", default=True)
# The low 16 bits of the NaNs in a buffer's guards, which a CPU's arithmetic passes on.
GUARD_BITS = (0x7FA4, 0x7FA5, 0x7FF4, 0x7FF5)
MOST_TRANSPOSED = 1 << 22  # elements, up to which that mistake is looked for


class Error(float):
    """The largest error of a result, which also knows the `tolerance` that it was held to."""

    tolerance: float | None

    def __new__(cls, error: float = 0.0, tolerance: float | None = None) -> Self:
        made = super().__new__(cls, error)
        made.tolerance = getattr(error, "tolerance", tolerance)
        return made


def nearest_to_failing(*errors: float) -> Error:
    """The one that uses most of its tolerance."""

    def share(error: Error) -> tuple[float, float, bool]:
        return error / error.tolerance if error.tolerance else 0.0, error, error.tolerance is not None

    return max(map(Error, errors), key=share, default=Error())


@contextmanager
def undescribed() -> Iterator[None]:
    """For results that are wrong on purpose. Saying how takes another pass over a large one."""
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
    got, want = np.atleast_1d(got), want if isinstance(want, InParts) else np.atleast_1d(want)
    flat, scale_of = got.reshape(-1), _parts_of(np.maximum(scale, np.finfo(np.float64).tiny), want.shape)

    def scales(part: slice, right: np.ndarray) -> Any:
        return scale_of(part) + np.abs(right) if relative else scale_of(part)

    def errors(part: slice, right: np.ndarray) -> np.ndarray:
        found = distance(flat[part], right)
        found /= scales(part, right)
        if not tolerance:  # Large integers may differ and still be the same float.
            return np.where(flat[part] == right, 0, np.maximum(found, np.finfo(np.float64).tiny))
        return found if found.max() < np.inf else np.where(flat[part] == right, 0, found)

    error = float(np.max(for_each_part(lambda *part: errors(*part).max(), want), initial=0))
    if error <= tolerance:  # False for NaN
        return Error(error, float(tolerance))
    if not _describing.get():
        raise WrongResult(f"{name} is wrong")

    def look(part: slice, right: np.ndarray) -> _Wrong | None:
        places = np.flatnonzero(~(errors(part, right) <= tolerance))
        if not places.size:
            return None
        allowed = tolerance * np.broadcast_to(scales(part, right), right.shape)[places[0]]
        return _Wrong.among(flat[part], right, places, part.start, float(allowed), got.shape)

    parts = [part for part in for_each_part(look, want) if part]
    first, count = parts[0], sum(part.count for part in parts)
    index = [int(place) for place in np.unravel_index(first.place, got.shape)]
    pattern = _pattern(got, want, parts, tolerance * float(np.max(scale)), tolerance * relative)
    bound = f" (error {error:.2g}, tolerance {tolerance:.2g})" if tolerance and np.isfinite(error) else ""
    raise WrongResult(
        f"{name}{index} is {_spelt(first.got)}, expected {_spelt(first.expected)}; "
        f"{count:,} of {got.size:,} elements are wrong{bound}{f': {pattern}' if pattern else ''}"
    ).at(output=name, index=index, got=first.got, expected=first.expected, tolerance=first.allowed)


def compare_all(outputs: Arrays, expected: Arrays, tolerances: Mapping[str, tuple[float, float]]) -> Error:
    """Each tolerance is (relative, absolute)."""
    errors = []
    for name, (relative, absolute) in tolerances.items():
        scale = absolute / relative if relative else 1.0
        errors.append(compare(name, outputs[name], expected[name], relative or absolute, scale, bool(relative)))
    return nearest_to_failing(*errors)


def distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    if "c" in (one.dtype.kind, other.dtype.kind):
        return np.abs(np.subtract(one, other, dtype=np.complex128))
    found = np.subtract(one, other, dtype=np.float64)
    return np.abs(found, out=found)


class _Wrong(NamedTuple):
    """The wrong elements in one part of a result: the first of them, and what they have in common."""

    place: int
    got: Any
    expected: Any
    allowed: float
    count: int  # type: ignore[assignment]
    first_column: int
    first_row: int
    ends: tuple[bool, bool]  # whether the last column and the last row are among them
    unwritten: int
    has_guards_nan: bool
    not_finite: int
    is_rounding: bool  # The errors are small, and no constant offset.

    @classmethod
    def among(
        cls, got: np.ndarray, want: np.ndarray, places: np.ndarray, start: int, allowed: float, shape: tuple[int, ...]
    ) -> Self:
        values, right, (rows, columns) = got[places], want[places], np.divmod(start + places, shape[-1])
        nans = values[np.isnan(values)]
        sizes = np.abs(right) + np.median(np.abs(want))
        apart = distance(values, right)
        is_close = bool((apart <= 8 * PRECISIONS["bf16"].roundoff * sizes).all())
        return cls(
            place=start + int(places[0]),
            got=values[0].item(),
            expected=right[0].item(),
            allowed=allowed,
            count=places.size,
            first_column=int(columns.min()),
            first_row=int((rows % shape[-2]).min()) if len(shape) > 1 else 0,
            ends=((columns == shape[-1] - 1).any(), len(shape) > 1 and bool(((rows + 1) % shape[-2] == 0).any())),
            unwritten=int((values.view(np.uint8).reshape(-1, got.itemsize) == 0xFF).all(axis=1).sum()),
            has_guards_nan=bool(
                got.itemsize >= 4 and np.isin(nans.view(np.uint16)[:: got.itemsize // 2], GUARD_BITS).any()
            ),
            not_finite=int((~np.isfinite(values)).sum()),
            is_rounding=is_close and bool(apart.std() > apart.mean() / 10),
        )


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


def _spelt(value: Any) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9g}"


def _pattern(got: np.ndarray, want: Any, parts: list[_Wrong], slack: float, share: float) -> str:
    """A cause is named only where the values show it."""
    found, count = [], sum(part.count for part in parts)
    unwritten = sum(part.unwritten for part in parts)
    if unwritten and got.dtype == ml_dtypes.bfloat16:  # PyTorch's own NaN has the same bits.
        found.append("NaN, or never written")
    elif unwritten == count or (unwritten and is_floating(got.dtype)):
        # Arithmetic passes a NaN's bits on, so a sum into the poisoned output looks just like no write at all.
        read = ", or read before it was written, as by a sum that does not start from zero"
        found.append(f"{f'{unwritten:,} ' * (unwritten < count)}never written{read * is_floating(got.dtype)}")
    elif any(part.has_guards_nan for part in parts):
        found.append("the NaN that guards the buffers, so it comes of reading past an end of one")
    elif not_finite := sum(part.not_finite for part in parts):
        found.append(f"{f'{not_finite:,} ' * (not_finite < count)}NaN or infinity")
    elif not got.any():
        found.append("all zeros")
    elif got.ndim >= 2 and got.size <= MOST_TRANSPOSED and _is_transposed(got, np.asarray(want), slack, share):
        found.append("transposed")
    elif is_floating(got.dtype) and count > got.size / 16 and all(part.is_rounding for part in parts):
        found.append("close, as if computed in a lower precision than the one declared")
    firsts = min(part.first_column for part in parts), min(part.first_row for part in parts)
    units = ["element"] if got.ndim == 1 else ["column", "row"]
    for axis, (size, first, unit) in enumerate(zip(got.shape[::-1], firsts, units, strict=False)):
        if size - first <= size / 2 and any(part.ends[axis] for part in parts):
            found.append(f"last {unit} only" if size - first == 1 else f"last {size - first} {unit}s only")
    return ", ".join(found)


def _is_transposed(got: np.ndarray, want: np.ndarray, slack: float, share: float) -> bool:
    turned = want.swapaxes(-1, -2).reshape(-1)
    with np.errstate(all="ignore"):
        return bool((distance(got.reshape(-1), turned) <= slack + share * np.abs(turned)).all())
