"""The host side of a `solve` in C, C++ or CUDA. Its parameters' names and types come from the compiler."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.backends.signature import Parameter, holds
from kernel_ladder.backends.solve.names import Role, Solve
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.precision import PRECISIONS, is_floating, storage_type
from kernel_ladder.spec.workload import as_plain


class CompiledSolve(Solve):
    def setup(self) -> None:
        solve = self.device.kernel("solve")
        self._place, parameters = solve.signature.place, solve.signature.parameters
        for parameter in parameters:
            if parameter.name not in self.roles:
                raise self.unknown(parameter.name or parameter.text, self._place)
        for name, (role, _) in self.roles.items():
            if role == "output" and name not in {parameter.name for parameter in parameters}:
                raise VariantError(f"{self._place}: solve has no parameter for the output {name!r}")
        arguments = [self._argument(parameter, *self.roles[parameter.name]) for parameter in parameters]
        try:
            self._call: Callable[[], None] = solve.bind(*arguments)
        except VariantError as error:
            raise VariantError(f"{self._place}: {error}") from None

    def compute(self) -> None:
        self._call()

    def _argument(self, parameter: Parameter, role: Role, name: str) -> Any:
        if role == "field":
            return as_plain(getattr(self.shape, name))
        own = self.own_type(role, name)
        if parameter.pointer:
            return self.buffer(role, name, self._element_type(parameter, role, name))
        if role == "output" or self._input_layout[name][0]:
            raise VariantError(f"{self._place}: `{parameter.text}` must be a pointer, as the {role} {name!r} is memory")
        if parameter.dtype is None or not np.can_cast(own, parameter.dtype, "same_kind"):
            raise VariantError(f"{self._place}: `{parameter.text}` cannot take the input {name!r}, which is {own}")
        # A scalar by value changes with the inputs, so it is read at each call.
        buffer = self.input(name)
        return lambda: buffer.host.item()

    def _element_type(self, parameter: Parameter, role: Role, name: str) -> np.dtype:
        own = self.own_type(role, name)
        offered = self.declared_type(role, name), own, storage_type(self.device.spec.precision, own)
        for dtype in offered:
            if holds(parameter, dtype):
                return dtype
        classes = (one.name for one in PRECISIONS.values() if one.dtype == str(parameter.dtype))
        precision = next(classes, None) if is_floating(own) else None
        remedy = f'; to have it as {parameter.dtype}, set precision = "{precision}" or pass --precision {precision}'
        raise VariantError(
            f"{self._place}: `{parameter.text}` cannot point to the {role} {name!r}, "
            f"which is {' or '.join(dict.fromkeys(map(str, offered)))}{remedy if precision else ''}"
        )
