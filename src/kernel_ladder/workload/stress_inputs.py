"""Stress inputs: a workload's own, changed in the ways that show a kernel's faults, but keeping what is special."""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import ml_dtypes
import numpy as np

from kernel_ladder.arrays import Arrays
from kernel_ladder.workload.precision import PRECISIONS, with_parts
from kernel_ladder.workload.tolerance import operands, result_class, typical_magnitude

Property = Callable[[np.ndarray], bool]
SINGLES = 3  # the largest inputs, which are each stressed alone too


class Family(NamedTuple):
    name: str
    change: Callable[[np.ndarray, float, int], np.ndarray]  # of the values, their spread, and the bits that are kept
    described: str
    alone: bool = True  # whether it is for one input at a time
    together: bool = True  # and for several at once


class Stressed(NamedTuple):
    family: Family
    changed: Arrays

    def __str__(self) -> str:
        return f"{self.family.name} inputs: {' and '.join(self.changed)} {self.family.described}"


def _masked(stop: Callable[[np.ndarray, np.ndarray, int], np.ndarray]) -> Callable[..., np.ndarray]:
    """`stop` marks places by their row, from 1, their column, and the width."""

    def change(values: np.ndarray, *_: float) -> np.ndarray:
        width = values.shape[-1]
        row, column = np.divmod(np.arange(values.size).reshape(values.shape), width)
        return np.where(stop(row + 1, column, width), -np.inf, values)

    return change


def _zero_rows(values: np.ndarray, *_: float) -> np.ndarray:
    width = values.shape[-1] if values.size > values.shape[-1] else max(1, values.size // 4)
    return np.where(np.arange(values.size).reshape(values.shape) // width % 3 == 1, 0, values)


def _tied(values: np.ndarray, spread: float, bits: int) -> np.ndarray:
    """A few levels, of which the outer ones are common too. Sums and products of them are exact."""
    if values.dtype.kind == "c":
        return values
    step, (low, high) = spread / 2, np.percentile(values, [8, 92], method="nearest")
    levels = np.clip(values, low, high) / step
    return (np.ceil(levels) if values.min() > 0 else np.round(levels)) * step


def _on_grid(values: np.ndarray, spread: float, bits: int) -> np.ndarray:
    """The tails too. Every second value gets a fine grid, on which some are halves after a quantiser's scale."""
    step = spread / np.where(np.arange(values.size).reshape(values.shape) % 2, 256, 2)
    return np.round(values / step) * step


def _stretches(row: np.ndarray, column: np.ndarray, width: int) -> np.ndarray:
    ends = [column < 3 * width // 4, column > width // 2, column % 3 == row % 3]
    return np.choose(row % 4, [False, *ends])


# The most telling come first, since a costly case gets only the first few.
FAMILIES = (
    Family("large", lambda x, spread, _: x * max(16, 128 / spread), "scaled up"),
    Family("shifted", lambda x, spread, _: x - max(1024, 16 * spread), "moved far below zero", together=False),
    Family("shifted", lambda x, spread, bits: x + spread * 2 ** (bits // 2), "moved far above zero"),
    Family("zeroed", _zero_rows, "zero in every third row"),
    Family("masked", _masked(_stretches), "-inf in stretches of each row", together=False),
    Family("tiny", lambda x, spread, _: x / 4096 / max(1, spread), "scaled down"),
    Family("tied", _tied, "rounded to a few values", alone=False),
    Family("negative", lambda x, *_: -np.abs(x), "made negative"),
    Family("positive", lambda x, *_: np.abs(x), "made positive"),
    Family("shifted", lambda x, spread, _: x * (2**14 / spread) - 2**20, "around minus a million", together=False),
    Family("tiny", lambda x, *_: x / 2**32, "scaled down by 2^32", alone=False),
    Family("zeroed", lambda x, *_: 0 * np.abs(x), "all zeros"),
    Family("tied", _on_grid, "rounded to a grid", alone=False),
    Family(
        "masked",
        _masked(lambda row, column, width: (row % 4 == 3) & (column == 0) & (width > 1)),
        "-inf at the start of some rows",
        together=False,
    ),
    Family("masked", _masked(lambda row, *_: row % 4 == 3), "-inf in whole rows", together=False),
)
# A variant meets them in this order, so that a fault is shown by the plainest inputs that can show it.
MILDEST_FIRST = ("tied", "negative", "positive", "large", "tiny", "shifted", "zeroed", "masked")


def stress_inputs(inputs: Arrays, other: Arrays, names: Sequence[str], precision: str) -> Iterator[Stressed]:
    """`other` is another draw. What holds of both is taken to be meant."""
    kinds = {name: Kind(inputs[name], other.get(name, inputs[name])) for name in names}
    by_size = sorted(names, key=lambda name: -inputs[name].size)
    alike = [name for name in by_size if inputs[name].shape == inputs[by_size[0]].shape]
    ordered = [(low, high) for low, high in permutations(inputs, 2) if _is_below(inputs[low], inputs[high])]
    bits, seen = int(min(result_class(precision).bits, PRECISIONS["fp32"].bits)), set()
    groups = by_size[:1], by_size, alike, *([name] for name in by_size[1:SINGLES])
    for targets in dict.fromkeys(map(tuple, groups)):
        for family in FAMILIES:
            if not (family.together if len(targets) > 1 else family.alone or len(names) == 1):
                continue
            with np.errstate(all="ignore"):
                made = {name: kinds[name].changed(family, bits) for name in targets}
                narrowed = operands(inputs | made, precision)
                made = {name: narrowed[name].astype(inputs[name].dtype) for name in targets}
                changed = {name: array for name, array in made.items() if kinds[name].holds_of(array, family)}
            new = inputs | changed
            is_new = changed and (family, *changed) not in seen
            if is_new and all(_is_below(new[low], new[high]) for low, high in ordered):
                seen.add((family, *changed))
                yield Stressed(family, changed)


class Kind:
    """What is special about an input, and so must hold of its stress inputs too."""

    def __init__(self, array: np.ndarray, other: np.ndarray) -> None:
        self._dtype, self._values, other = array.dtype, _wide(array), _wide(other)
        self._slack = 16 * max(float(ml_dtypes.finfo(array.dtype).eps), 1e-6)
        # Many zeros are a structure, such as a triangle, and so is any infinity.
        zeros = self._values == 0
        self._fixed = ~np.isfinite(self._values) | (zeros & (zeros.mean() > 0.05))
        self._spread = 2.0 ** round(np.log2(1.5 * typical_magnitude(self._values) or 1))
        with np.errstate(all="ignore"):
            self._properties = [
                holds for holds in self._candidates() if _holds(holds, self._values) and _holds(holds, other)
            ]
            self._unit_axes = [axis for axis in range(array.ndim) if self._is_one(self._values.sum(axis))]

    def changed(self, family: Family, bits: int) -> np.ndarray:
        values = np.where(self._fixed, self._values, family.change(self._values, self._spread, bits))
        for axis in self._unit_axes[-1:]:
            values = values / values.sum(axis, keepdims=True)
        return values.astype(self._dtype)

    def holds_of(self, array: np.ndarray, family: Family) -> bool:
        values = _wide(array)
        is_held = np.isfinite(values) | self._fixed | ((values == -np.inf) & (family.name == "masked"))
        is_changed = not np.array_equal(values, self._values)
        return bool(is_held.all()) and is_changed and all(_holds(holds, values) for holds in self._properties)

    def _is_one(self, values: np.ndarray) -> bool:
        return bool((np.abs(values - 1) <= self._slack).all())

    def _candidates(self) -> Iterator[Property]:
        plain, is_one = self._values, self._is_one
        if plain.dtype.kind == "f":
            yield from (lambda x: x.min() > 0, lambda x: x.min() >= 0, lambda x: x.max() < 0, lambda x: x.max() <= 0)
            yield from (lambda x: 0 <= x.min() <= x.max() < 1, lambda x: 0 <= x.min() <= x.max() <= 1)
        yield lambda x: is_one(np.abs(x))
        for axis in (*range(plain.ndim), *[None] * (plain.ndim > 1)):
            yield lambda x, axis=axis: is_one(x.sum(axis))  # type: ignore[misc]
            yield lambda x, axis=axis: is_one(np.square(np.abs(x)).sum(axis))  # type: ignore[misc]
            if plain.dtype.kind == "f" and plain.max() <= 0:
                yield lambda x, axis=axis: is_one(np.exp(x).sum(axis))  # type: ignore[misc]
        for axis, sign in ((axis, sign) for axis in range(plain.ndim * (plain.dtype.kind == "f")) for sign in (1, -1)):
            rises = sign * np.diff(plain, axis=axis) >= 0
            if rises.size and rises.mean() > 0.5 + 2 / np.sqrt(rises.size) + 0.1:  # also in runs, or by segment
                yield lambda x, axis=axis, sign=sign, rises=rises: (sign * np.diff(x, axis=axis) >= 0)[rises].all()  # type: ignore[misc]
        if plain.ndim > 1 and plain.shape[-1] <= 8 and plain.dtype.kind == "f":  # such as the corners of boxes
            for low, high in permutations(range(plain.shape[-1]), 2):
                yield lambda x, low=low, high=high: (x[..., low] < x[..., high]).all()  # type: ignore[misc]
        if plain.ndim > 1 and plain.shape[-1] == plain.shape[-2]:
            yield from _of_squares(self._slack)


def _of_squares(slack: float) -> Iterator[Property]:
    def is_symmetric(x: np.ndarray, sign: int = 1) -> bool:
        return bool(np.allclose(x, sign * x.mT.conj(), rtol=slack, atol=slack * typical_magnitude(x)))

    def diagonal(x: np.ndarray) -> np.ndarray:
        return np.abs(np.linalg.diagonal(x))

    yield from (is_symmetric, lambda x: is_symmetric(x, -1), lambda x: (diagonal(x) == 1).all())
    yield lambda x: (diagonal(x) == 0).all()
    yield lambda x: (diagonal(x) > np.abs(x).mean(-1) * 2).all()  # so that no pivoting is needed
    yield lambda x: is_symmetric(x) and np.linalg.cholesky(x) is not None


def _holds(holds: Property, values: np.ndarray) -> bool:
    try:
        return bool(holds(values))
    except (np.linalg.LinAlgError, IndexError):
        return False


def _is_below(low: np.ndarray, high: np.ndarray) -> bool:
    is_pair = low.shape == high.shape and low.size >= 16 and low.dtype == high.dtype and low.dtype.kind in "fV"
    return is_pair and bool((low <= high).all())


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(with_parts(array.dtype, float))
