"""As `hopper`, with the filters sent as one packed buffer, which kernel.cu describes."""

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div

from ..hopper.host import Host as Base
from ..hopper.tiles import FILTERS
from .fours import EMPTY, deal_fours
from .packing import GAP_BITS, MOST_ENTRY_BITS, encode


class Host(Base):
    def setup(self) -> None:
        shape, taps = self.shape, self.shape.filter_size**2
        self.plan()
        tile_k = self.tiles.tile_k
        most_k_tiles = ceil_div(shape.channels, tile_k // 2)  # Any two channels can share a four.
        self.allocate(most_k_tiles)
        # Room for filters with no zeros, and for the entries that bridge their empty places.
        all_k_tiles = self.groups * most_k_tiles
        entries = shape.filter_count * shape.channels * taps + (all_k_tiles * taps * FILTERS * tile_k >> GAP_BITS)
        words = all_k_tiles * (tile_k + taps) + entries * MOST_ENTRY_BITS // 32 + 3
        self.packed = self.input("packed_filters", (words,), "uint32")
        self.lay_out = self.kernel("lay_out_filters")
        self.conv = self.bind_conv(self.packed)

    def pack_constants(self, constants: Arrays) -> Arrays:
        shape, tile_k = self.shape, self.tiles.tile_k
        # (group, channel, tap, filter), with one more channel of zeros, which EMPTY picks.
        filters = constants["filters"].reshape(shape.filter_count, shape.channels, -1)
        filters = np.pad(filters, ((0, -len(filters) % FILTERS), (0, 1), (0, 0)))
        groups = filters.reshape(self.groups, FILTERS, shape.channels + 1, -1).transpose(0, 2, 3, 1)

        dealt = [deal_fours(group[:-1].reshape(shape.channels, -1) != 0, tile_k) for group in groups]
        self.k_tiles = max(map(len, dealt)) // tile_k
        places = np.array([each + [EMPTY] * (self.k_tiles * tile_k - len(each)) for each in dealt], np.int32)
        weights = np.stack([group[order] for group, order in zip(groups, places, strict=True)])
        weights = (
            weights.reshape(self.groups * self.k_tiles, tile_k, -1).transpose(0, 2, 1).reshape(-1, FILTERS * tile_k)
        )

        starts = np.maximum(places, 0).reshape(-1) * shape.height * shape.width
        firsts, entries, self.entry_bits = encode(weights)
        return {"packed_filters": np.concatenate([starts.astype(np.uint32), firsts, entries])}

    def prepare_constants(self) -> None:
        self.offsets.fill(0)
        taps = self.groups * self.k_tiles * self.shape.filter_size**2
        arguments = self.packed, self.filter_rows, self.offsets, self.k_tiles, self.entry_bits
        self.lay_out(taps, FILTERS, *arguments, shared=2 * FILTERS * self.tiles.tile_k)
        # The two copies are short, so starting them costs as much as one of them. A graph starts both at once.
        self.send = self.device.graph(super().upload)

    def upload(self) -> None:
        self.send()

    def compute(self) -> None:
        self.conv(self.k_tiles)
