"""The peer of a ladder that has none: its reference, run in the inputs' own type."""

import inspect
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernel_ladder.errors import Unsupported, said
from kernel_ladder.workload import Workload, as_plain, fields_of
from kernel_ladder.workload.ladders import Ladder
from kernel_ladder.workload.precision import is_floating

REFERENCE_PEER = "reference"
REFERENCE_IDEA = "The workload's own reference, run in the inputs' own type."


class ReferenceSolve:
    """A `solve` that takes the workload's fields and inputs by name."""

    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder
        self._fields = [item.name for item in fields_of(ladder.kind)]
        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in self._fields]
        self.__signature__ = inspect.Signature([*named, inspect.Parameter("inputs", inspect.Parameter.VAR_KEYWORD)])
        self._instance = cache(self._make)

    def __call__(self, **named: Any) -> Any:
        own = {name: named.pop(name) for name in self._fields if name in named}
        values = tuple((name, tuple(value) if isinstance(value, list) else value) for name, value in own.items())
        try:
            return self._instance(values).reference(**{name: _usable(array)[()] for name, array in named.items()})
        except Exception as error:  # It was written for float64, and a library may know no narrower type.
            raise Unsupported(f"the reference does not run in the inputs' own type ({said(error)})") from None

    def __reduce__(self) -> tuple[Any, ...]:
        ladder = self.ladder
        return type(self), (Ladder(ladder.name, ladder.path, None if ladder.path else ladder.given),)

    def _make(self, values: tuple[tuple[str, Any], ...]) -> Workload:
        defaults = {item.name: item.default for item in fields_of(self.ladder.kind)}
        return self.ladder.kind(**{name: _restored(value, defaults[name]) for name, value in values})


def _usable(array: Any) -> Any:
    """NumPy would keep a sum in 16 bits, as no kernel does."""
    is_narrow = isinstance(array, np.ndarray) and is_floating(array.dtype) and array.itemsize < 4
    return array.astype(np.float32) if is_narrow else array


def _restored(value: Any, default: Any) -> Any:
    """Undoes `as_plain`. The field's default shows its type: a notebook's annotations may mean nothing in a worker."""
    if isinstance(default, Enum | Path):
        return None if value is None else type(default)(value)
    return default if value == as_plain(default) else value
