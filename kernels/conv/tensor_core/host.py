"""Preparation puts channels last, padded with zeros, so that the tensor cores read consecutive values."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import ceil_div, round_up

from ..naive.host import THREADS
from ..naive.host import Host as Base

TILE_K = 32
WARPS, WARP_FILTERS, WARP_PIXELS = 4, 32, 16


class Host(Base):
    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        shape, size = self.shape, self.shape.filter_size
        depth = round_up(shape.channels, TILE_K)
        maps, self.reorder_input = self._channels_last("input", 1, shape.height, shape.width, size // 2, depth)
        filters, self.reorder_filters = self._channels_last("filters", shape.filter_count, size, size, 0, depth)
        blocks = ceil_div(shape.filter_count, WARP_FILTERS) * ceil_div(shape.height * shape.width, WARPS * WARP_PIXELS)
        sizes = depth, shape.height, shape.width, shape.filter_count, size
        return self.device.kernel("correlate").bind(blocks, (32, WARPS), maps, filters, sums, *sizes)

    def prepare_constants(self) -> None:
        self.reorder_filters()

    def prepare(self) -> None:
        self.reorder_input()

    def _channels_last(
        self, name: str, count: int, height: int, width: int, border: int, depth: int
    ) -> tuple[Any, Callable[[], None]]:
        """A prepared copy of the input `name`, and the launch that fills it."""
        source = self.input(name)
        target = self.prepared(
            f"{name}_channels_last", (count, height + 2 * border, width + 2 * border, depth), "int16"
        )
        sizes = count, self.shape.channels, height, width, border, depth
        return target, self.device.kernel("channels_last").bind(
            ceil_div(source.size, THREADS), THREADS, source, target, *sizes
        )
