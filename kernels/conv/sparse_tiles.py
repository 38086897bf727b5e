"""The launch shape and the padded input that sparse_row.cuh expects."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernel_ladder.variant import Unsupported, Variant, ceil_div

from .naive.host import THREADS, TILE_HEIGHT, TILE_WIDTH


class SparseTiles:
    def __init__(self, shape: SimpleNamespace, rows_per_thread: int) -> None:
        size, rows = shape.filter_size, TILE_HEIGHT * rows_per_thread
        across, down = ceil_div(shape.width, TILE_WIDTH), ceil_div(shape.height, rows)
        self.grid, self.block = (shape.filter_count, across, down), (TILE_WIDTH, TILE_HEIGHT)
        self.height, self.pitch = down * rows + size - 1, across * TILE_WIDTH + size - 1
        self.padded_shape = shape.channels, self.height, self.pitch
        if shape.channels * self.height * self.pitch > np.iinfo(np.int32).max:
            raise Unsupported("padded to whole tiles, the input is too large for 32-bit offsets")

    def padded_input(self, host: Variant) -> tuple[Any, Callable[[], None]]:
        """A prepared buffer for the padded input, and the launch that fills it."""
        maps, padded = host.input("input"), host.prepared("padded", self.padded_shape, "int16")
        sizes = *maps.shape, self.height, self.pitch, host.shape.filter_size // 2
        return padded, host.device.kernel("pad").bind(ceil_div(maps.size, THREADS), THREADS, maps, padded, *sizes)
