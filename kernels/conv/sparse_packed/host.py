"""The input and the filters are both sent as bitmaps and non-zero values; kernel.cu describes the format."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div
from kernels.conv.naive.host import Host as Base
from kernels.conv.sparse_tiles import SparseTiles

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
        self.tiles = tiles = SparseTiles(shape, self.defines["ROWS"])
        input_groups, filter_groups = (
            ceil_div(math.prod(tiles.padded_shape), GROUP),
            ceil_div(shape.channels * size**2, GROUP),
        )
        maps = self._bitmap_inputs("input", input_groups, shape.channels * shape.height * shape.width)
        filters = self._bitmap_inputs(
            "filter", shape.filter_count * filter_groups, shape.filter_count * shape.channels * size**2
        )
        padded = self.scratch("padded", (input_groups, GROUP), "int16")
        expand = self.device.kernel("expand").bind(input_groups, tiles.block, *maps, padded)
        sizes = filter_groups, shape.height, shape.width, size, tiles.height, tiles.pitch
        correlate = self.device.kernel("correlate").bind(tiles.grid, tiles.block, padded, *filters, sums, *sizes)

        def expand_and_correlate() -> None:
            expand()
            correlate()

        return expand_and_correlate

    def pack(self, inputs: Arrays) -> Arrays:
        shape, border = self.shape, self.shape.filter_size // 2
        padded = np.zeros(self.tiles.padded_shape, np.int16)
        padded[:, border : border + shape.height, border : border + shape.width] = inputs["input"]
        packed = {}
        packed["input_bitmap"], packed["input_values"] = encode(padded.reshape(1, -1))
        packed["filter_bitmap"], packed["filter_values"] = encode(inputs["filters"].reshape(shape.filter_count, -1))
        return packed

    def _bitmap_inputs(self, name: str, groups: int, capacity: int) -> tuple[Any, Any]:
        bitmap = self.input(f"{name}_bitmap", (groups, GROUP_WORDS), "uint32")
        return bitmap, self.input(f"{name}_values", (capacity,), "int16")
