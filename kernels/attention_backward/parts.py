"""The host's side of parts.cuh."""

from collections.abc import Callable, Mapping
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

THREADS = 128


class KeyGradients:
    """grad_k and grad_v, and where the queries are split, their parts."""

    def __init__(self, host: Variant, splits: int) -> None:
        self.device, self.splits = host.device, splits
        self.outputs = [host.output(name, host.defines["TYPE"]) for name in ("grad_k", "grad_v")]
        self.parts = host.scratch("parts", (2, splits, self.outputs[0].size)) if splits > 1 else None

    def bind_sum(self, defines: Mapping[str, Any], dependent: bool = False) -> list[Callable[[], None]]:
        """The launches that add the parts: one, or none."""
        if self.splits == 1:
            return []
        count = self.outputs[0].size // 4
        grid, arguments = (ceil_div(count, THREADS), 2), (self.parts, *self.outputs, count, self.splits)
        return [self.device.kernel("add_parts", defines).bind(grid, THREADS, *arguments, dependent=dependent)]
