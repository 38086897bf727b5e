"""`torch_int8`, with the steps before the unfolding and those after the product compiled into one kernel each."""

from collections.abc import Callable
from typing import Any

import torch

from kernel_ladder.variant import Unsupported

from ..torch_int8.host import Host as Base

FEW_SUMS = 1 << 13


class Host(Base):
    def setup(self) -> None:
        shape = self.shape
        if shape.filter_count * shape.height * shape.width <= FEW_SUMS:
            raise Unsupported(f"a layer of up to {FEW_SUMS:,} sums is not worth seconds of compiling; see torch_int8")
        torch.compiler.reset()  # It refuses to compile a function for more than a few shapes.
        super().setup()

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(step, dynamic=False, fullgraph=True)
