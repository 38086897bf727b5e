"""The peer of a ladder that has none: its reference, run in the inputs' own type."""

import inspect
from functools import cache
from typing import Any

from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.blame import said
from kernel_ladder.spec.ladders import Ladder
from kernel_ladder.spec.workload import Workload, fields_of

NAME = "reference"
IDEA = "The workload's own reference, run in the inputs' own type."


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
            return self._instance(values).reference(**{name: array[()] for name, array in named.items()})
        except Exception as error:  # It was written for float64, and a library may know no narrower type.
            raise Unsupported(f"the reference does not run in the inputs' own type ({said(error)})") from None

    def __reduce__(self) -> tuple[Any, ...]:
        ladder = self.ladder
        return type(self), (Ladder(ladder.name, ladder.path, None if ladder.path else ladder.given),)

    def _make(self, values: tuple[tuple[str, Any], ...]) -> Workload:
        """A field such as a Path or an Enum has come as text."""
        from kernel_ladder.spec.cases import typed_fields  # It imports pydantic, which other workers can do without.

        texts = {name: value for name, value in values if isinstance(value, str)}
        return self.ladder.kind(**dict(values) | typed_fields(self.ladder, texts))
