"""The filters are sent as compressed rows, and the input is padded on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.variant import Arrays

from ..naive.host import Host as Base
from ..sparse_tiles import SparseTiles


class Host(Base):
    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        shape, size = self.shape, self.shape.filter_size
        tiles = SparseTiles(shape, self.defines["ROWS"])
        padded, self.pad = tiles.padded_input(self)
        # Where each of a filter's weights falls in the padded input, for the first pixel.
        taps = np.indices((shape.channels, size, size)).reshape(3, -1)
        self.tap_offsets = np.array(np.ravel_multi_index(tuple(taps), tiles.padded_shape), np.int32)
        capacity = shape.filter_count * self.tap_offsets.size
        rows = (
            self.input("starts", (shape.filter_count + 1,), "int32"),
            self.input("offsets", (capacity,), "int32"),
            self.input("values", (capacity,), "int16"),
        )
        sizes = shape.height, shape.width, tiles.pitch
        return self.device.kernel("correlate").bind(tiles.grid, tiles.block, padded, *rows, sums, *sizes)

    def pack_constants(self, constants: Arrays) -> Arrays:
        weights, row_length = constants["filters"].reshape(-1), self.tap_offsets.size
        places = np.flatnonzero(weights != 0)
        return {
            "starts": np.searchsorted(places, np.arange(0, weights.size + 1, row_length)).astype(np.int32),
            "offsets": self.tap_offsets[places % row_length],
            "values": weights[places],
        }

    def prepare(self) -> None:
        self.pad()
