"""Two launches: `correlate` stores every sum, and `relu_pool` reduces them."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

TILE_WIDTH, TILE_HEIGHT = 32, 8
THREADS = 256


class Host(Variant):
    def setup(self) -> None:
        shape = self.shape
        sums = self.scratch("sums", (shape.filter_count, shape.height, shape.width), "int32")
        output = self.output()
        self.correlate = self.bind_correlate(sums)
        self.relu_pool = self.device.kernel("relu_pool").bind(
            ceil_div(output.size, THREADS), THREADS, sums, output, *sums.shape, shape.pool
        )

    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        """Allocate the inputs and return the launch that fills `sums`. Higher rungs replace this."""
        shape = self.shape
        grid = shape.filter_count, ceil_div(shape.width, TILE_WIDTH), ceil_div(shape.height, TILE_HEIGHT)
        buffers = self.input("input"), self.input("filters"), sums
        sizes = shape.channels, shape.height, shape.width, shape.filter_size
        return self.device.kernel("correlate").bind(grid, (TILE_WIDTH, TILE_HEIGHT), *buffers, *sizes)

    def compute(self) -> None:
        self.correlate()
        self.relu_pool()
