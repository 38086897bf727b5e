"""cuDNN has no exact integer convolution of this width, but float64 is exact and has tensor cores of its own."""

import torch
from torch.nn import functional

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.maps, self.filters = self.input("input").tensor, self.input("filters").tensor
        self.result = self.output().tensor
        self.wide_filters = self.filters.double()
        self.replay = self.device.graph(self._layer)

    def prepare_constants(self) -> None:
        self.wide_filters.copy_(self.filters)

    def compute(self) -> None:
        self.replay()

    def _layer(self) -> None:
        shape = self.shape
        columns = functional.unfold(self.maps.double(), shape.filter_size, padding=shape.filter_size // 2)
        sums = torch.mm(self.wide_filters.flatten(1), columns).view(-1, shape.height, shape.width)
        self.result.copy_(functional.max_pool2d(sums, shape.pool).relu_())
