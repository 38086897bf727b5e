"""`torch_int8`, with the steps after the product compiled into one kernel."""

from collections.abc import Callable

import torch

from kernel_ladder.variant import Unsupported
from kernels.conv.torch_int8.host import Host as Base
from kernels.conv.torch_int8.host import finish

LEAST_SUMS = 1 << 14


class Host(Base):
    def choose_finish(self) -> Callable[..., torch.Tensor]:
        shape = self.shape
        if shape.filter_count * shape.height * shape.width < LEAST_SUMS:
            raise Unsupported(f"a layer of under {LEAST_SUMS:,} sums is not worth seconds of compiling; see torch_int8")
        return torch.compile(finish, dynamic=False)
