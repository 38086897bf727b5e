"""The filters are sent as a bitmap and their non-zero values; kernel.cu describes the format."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div

from ..naive.host import Host as Base
from ..sparse_tiles import SparseTiles

GROUP, GROUP_WORDS = 1024, 33


def encode(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bitmap and the values of a 2-D array. Each row starts a new group."""
    present = rows != 0
    bits = np.packbits(present, axis=1, bitorder="little")
    words = np.pad(bits, ((0, 0), (0, -bits.shape[1] % (GROUP // 8)))).view(np.uint32).reshape(-1, GROUP // 32)
    counts = np.bitwise_count(words).sum(axis=1, dtype=np.uint32)
    bitmap = np.column_stack([words, counts.cumsum(dtype=np.uint32) - counts])
    return bitmap, np.compress(present.reshape(-1), rows)


class Host(Base):
    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        shape, size = self.shape, self.shape.filter_size
        tiles = SparseTiles(shape, self.defines["ROWS"])
        padded, self.pad = tiles.padded_input(self)
        weights = shape.channels * size**2
        groups = ceil_div(weights, GROUP)
        words = shape.filter_count * (groups * GROUP_WORDS + ceil_div(weights, 2))
        packed = self.input("packed_filters", (words,), "uint32")
        sizes = groups, shape.height, shape.width, size, tiles.height, tiles.pitch
        return self.device.kernel("correlate").bind(tiles.grid, tiles.block, padded, packed, sums, *sizes)

    def pack_constants(self, constants: Arrays) -> Arrays:
        bitmap, values = encode(constants["filters"].reshape(self.shape.filter_count, -1))
        pairs = np.pad(values, (0, values.size % 2)).view(np.uint32)
        return {"packed_filters": np.concatenate([bitmap.reshape(-1), pairs])}

    def prepare(self) -> None:
        self.pad()
