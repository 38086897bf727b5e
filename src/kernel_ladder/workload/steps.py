"""Following a reference step by step: to see what it calls and costs, and to round between its steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernel_ladder.workload.precision import with_parts

FLOAT32 = np.dtype(np.float32)
CALL_COST, SCALAR_COST = 1000, 200  # in elements
# These give indices, and promise no order among equal values unless they are asked to be stable.
ORDERINGS = {"argsort", "argpartition", "topk", "sort_with_indices", "kthvalue"}


@dataclass
class Steps:
    """What one run of a reference is to do, and what it did. A step is one call of NumPy or PyTorch."""

    # With float32, every step's result is rounded to that, even where a constant or an integer made it wider.
    # With a narrower type, what depends on a floating-point input is rounded to that instead.
    # With float64, PyTorch's results are widened. With None, the run is only watched.
    kept: np.dtype | None = None
    allows_tf32: bool = False
    names: set[str] = field(default_factory=set)
    cost: int = 0  # the elements of all results
    is_inexact: bool = False  # of a watched run: whether a value appeared that float32 does not hold

    def note(self, name: str, named: dict[str, Any], elements: int) -> None:
        is_stable = named.get("stable") or named.get("kind") in ("stable", "mergesort")
        self.names.add("stable_sort" if is_stable else name)
        self.cost += elements + CALL_COST

    def follow(self, array: np.ndarray, is_narrow: bool) -> np.ndarray:
        followed = array.view(Followed)
        followed.steps, followed.is_narrow = self, is_narrow
        return followed

    @contextmanager
    def following_ranges(self, reference: Callable[..., Any]) -> Iterator[None]:
        """What a reference works out from `np.arange`, as a table of angles, is rounded too, as in a kernel."""

        def arange(*arguments: Any, **named: Any) -> np.ndarray:
            return self.follow(np.arange(*arguments, **named), is_narrow=False)

        module = getattr(reference, "__globals__", {}) if self.kept else {}
        names = [name for name, value in module.items() if value is np]
        module |= dict.fromkeys(names, _NumPy(arange=arange))
        try:
            yield
        finally:
            module |= dict.fromkeys(names, np)


class _NumPy(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


class Followed(np.ndarray):
    """An array whose every result is one too. A library that turns it into a plain array counts as one step."""

    steps: Steps
    is_narrow: bool

    def __array_finalize__(self, source: Any) -> None:
        self.steps, self.is_narrow = getattr(source, "steps", None) or Steps(), getattr(source, "is_narrow", False)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **named: Any) -> Any:
        return self._step(ufunc.__name__, getattr(ufunc, method), arguments, named)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        return self._step(function.__name__, function, arguments, named)

    def __getitem__(self, index: Any) -> Any:
        """A loop in Python may take single elements, and call NumPy for nothing else."""
        item = super().__getitem__(index)
        self.steps.cost += 0 if isinstance(item, np.ndarray) else SCALAR_COST
        return item

    def _method(self, name: str, *arguments: Any, **named: Any) -> Any:
        return self._step(name, getattr(np.ndarray, name), (self, *arguments), named)

    argsort, argpartition, mean, var, std = (
        partialmethod(_method, "argsort"),
        partialmethod(_method, "argpartition"),
        partialmethod(_method, "mean"),
        partialmethod(_method, "var"),
        partialmethod(_method, "std"),
    )

    def _step(self, name: str, function: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> Any:
        steps, operands = self.steps, []

        def plain(value: Any) -> Any:
            operands.append(value)
            return value.view(np.ndarray) if isinstance(value, Followed) else value

        returned = function(*_each(plain, arguments), **{key: _each(plain, one) for key, one in named.items()})
        arrays = [one for one in operands if isinstance(one, np.ndarray)]
        is_narrow = any(getattr(one, "is_narrow", False) for one in arrays)

        def finished(result: Any) -> Any:
            if not isinstance(result, np.ndarray | np.generic):
                return result
            steps.note(name, named, result.size)
            if result.dtype.kind in "fc" and steps.kept is None:
                steps.is_inexact = steps.is_inexact or bool((_rounded(result, FLOAT32) != result).any())
            elif result.dtype.kind in "fc":
                kept = steps.kept if is_narrow and steps.kept else FLOAT32
                if named.get("out") is not None and isinstance(result, np.ndarray):
                    result[...] = _rounded(result, kept)
                elif not any(np.may_share_memory(result, one) for one in arrays):  # A view must stay one.
                    result = _rounded(result, kept)
            is_array = type(result) is np.ndarray
            return steps.follow(result, is_narrow and result.dtype.kind == "f") if is_array else result

        return _each(finished, returned)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return change(value)
    items = [_each(change, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _rounded(array: Any, kept: np.dtype) -> Any:
    return array.astype(with_parts(array.dtype, kept), copy=False).astype(with_parts(array.dtype, FLOAT32), copy=False)
