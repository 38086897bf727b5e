"""As `naive`, with a block for several filters and shared memory sized by the filter."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import ceil_div

from ..naive.host import TILE_HEIGHT, TILE_WIDTH
from ..naive.host import Host as Base


class Host(Base):
    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        shape, size = self.shape, self.shape.filter_size
        filters, channels = self.defines["FILTERS"], self.defines["CHANNELS"]
        grid = (
            ceil_div(shape.filter_count, filters),
            ceil_div(shape.width, TILE_WIDTH),
            ceil_div(shape.height, TILE_HEIGHT),
        )
        shared = 4 * channels * (filters * size * size + (TILE_WIDTH + size - 1) * (TILE_HEIGHT + size - 1))
        buffers = self.input("input"), self.input("filters"), sums
        sizes = shape.channels, shape.height, shape.width, shape.filter_count, size
        return self.device.kernel("correlate").bind(grid, (TILE_WIDTH, TILE_HEIGHT), *buffers, *sizes, shared=shared)
