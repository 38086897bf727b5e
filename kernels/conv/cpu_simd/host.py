"""Preparation pads the input and puts channels last."""

import numpy as np

from kernel_ladder.variant import Arrays, Variant


class Host(Variant):
    def setup(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        maps = self.input("input", (shape.height + size - 1, shape.width + size - 1, shape.channels), "int16")
        filters = self.input("filters", (shape.filter_count, size, size, shape.channels), "int16")
        sums = self.scratch("sums", (shape.filter_count, shape.height, shape.width), "int32")
        sizes = shape.channels, shape.height, shape.width, shape.filter_count, size
        self.correlate = self.device.kernel("correlate").bind(maps, filters, sums, *sizes)
        self.relu_pool = self.device.kernel("relu_pool").bind(sums, self.output(), *sums.shape, shape.pool)

    def pack(self, inputs: Arrays) -> Arrays:
        border = (self.shape.filter_size // 2,) * 2
        return {
            "input": np.pad(inputs["input"].transpose(1, 2, 0), (border, border, (0, 0))),
            "filters": inputs["filters"].transpose(0, 2, 3, 1),
        }

    def compute(self) -> None:
        self.correlate()
        self.relu_pool()
