"""What the name of one of `solve`'s parameters stands for."""

from difflib import get_close_matches
from typing import Any, Literal

import numpy as np

from kernel_ladder.errors import VariantError
from kernel_ladder.spec.host import Variant
from kernel_ladder.spec.precision import precision_of, storage_type

Role = Literal["input", "output", "field"]


def parameter_roles(inputs: Any, outputs: Any, fields: Any) -> dict[str, tuple[Role, str]]:
    """By parameter, its role and its name in the workload. An output named like an input gains `_out`."""
    roles: dict[str, tuple[Role, str]] = {name: ("input", name) for name in inputs}
    roles |= {f"{name}_out" if name in inputs else name: ("output", name) for name in outputs}
    return roles | {name: ("field", name) for name in fields if name not in roles}


class Solve(Variant):
    @property
    def roles(self) -> dict[str, tuple[Role, str]]:
        return parameter_roles(self._input_layout, self._output_layout, vars(self.shape))

    def own_type(self, role: Role, name: str) -> np.dtype:
        return np.dtype((self._input_layout if role == "input" else self._output_layout)[name][1])

    def declared_type(self, role: Role, name: str) -> np.dtype:
        """The workload's own type, unless the variant declares another precision than the workload's."""
        layouts = (*self._input_layout.values(), *self._output_layout.values())
        own, precision = self.own_type(role, name), self.device.spec.precision
        return own if precision == precision_of(*(dtype for _, dtype in layouts)) else storage_type(precision, own)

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
