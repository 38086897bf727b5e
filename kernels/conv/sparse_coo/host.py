"""The filters are sent as a list of coordinates and values. Buffers have room for a filter with no zeros."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div

from ..naive.host import TILE_HEIGHT, TILE_WIDTH
from ..naive.host import Host as Base

FIELDS = {"filter": "int32", "channel": "int32", "row": "uint8", "column": "uint8", "values": "int16"}
BLOCKS_PER_SM = 16


class Host(Base):
    def bind_correlate(self, sums: Any) -> Callable[[], None]:
        shape = self.shape
        capacity = shape.filter_count * shape.channels * shape.filter_size**2
        fields = [self.input(name, (capacity,), dtype) for name, dtype in FIELDS.items()]
        tiles = ceil_div(shape.width, TILE_WIDTH), ceil_div(shape.height, TILE_HEIGHT)
        shares = ceil_div(BLOCKS_PER_SM * self.device.multiprocessors, tiles[0] * tiles[1])
        arguments = self.input("input"), *fields, sums, shape.height, shape.width, shape.filter_size
        launch = self.device.kernel("correlate").bind((shares, *tiles), (TILE_WIDTH, TILE_HEIGHT), *arguments)

        def correlate() -> None:
            sums.fill(0)
            launch(self.inputs["values"].rows)

        return correlate

    def pack_constants(self, constants: Arrays) -> Arrays:
        filters = constants["filters"]
        places = np.flatnonzero(filters != 0)
        fields = *np.unravel_index(places, filters.shape), filters.reshape(-1)[places]
        return {name: field.astype(dtype) for (name, dtype), field in zip(FIELDS.items(), fields, strict=True)}
