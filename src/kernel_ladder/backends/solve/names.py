"""What the name of one of `solve`'s parameters stands for."""

from difflib import get_close_matches
from typing import Any, Literal

import numpy as np

from kernel_ladder.errors import VariantError
from kernel_ladder.spec.host import Variant
from kernel_ladder.spec.precision import precision_of, storage_type
from kernel_ladder.spec.starter import output_parameter

Role = Literal["input", "output", "field"]


def parameter_roles(inputs: Any, outputs: Any, fields: Any) -> dict[str, tuple[Role, str]]:
    """By parameter, its role and its name in the workload."""
    roles: dict[str, tuple[Role, str]] = {name: ("input", name) for name in inputs}
    roles |= {output_parameter(name, inputs): ("output", name) for name in outputs}
    return roles | {name: ("field", name) for name in fields if name not in roles}


class Solve(Variant):
    @property
    def roles(self) -> dict[str, tuple[Role, str]]:
        return parameter_roles(self._input_layout, self._output_layout, vars(self.shape))

    def own_type(self, role: Role, name: str) -> np.dtype:
        return np.dtype((self._input_layout if role == "input" else self._output_layout)[name][1])

    def declared_type(self, role: Role, name: str) -> np.dtype:
        """The workload's own type, unless the variant declares another precision than the workload's."""
        inputs, outputs = ([dtype for _, dtype in one.values()] for one in (self._input_layout, self._output_layout))
        own, precision = self.own_type(role, name), self.device.spec.precision
        is_usual = precision in (precision_of(*inputs), precision_of(*inputs, *outputs))
        return own if is_usual else storage_type(precision, own)

    def buffer(self, role: Role, name: str, dtype: np.dtype) -> Any:
        return self.input(name, dtype=dtype) if role == "input" else self.output(name, dtype)

    def unknown(self, parameter: str, place: str) -> VariantError:
        close = get_close_matches(parameter.casefold(), self.roles, n=1)
        offered = (
            f"{kind}s: {', '.join(name for name, (role, _) in self.roles.items() if role == kind) or 'none'}"
            for kind in ("input", "output", "field")
        )
        return VariantError(
            f"{place}: solve's parameter {parameter!r} is none of the workload's names"
            f"{f' (did you mean {close[0]!r}?)' if close else ''}; {'; '.join(offered)}"
        )
