"""As `hopper`, with the filters sent as one packed buffer, which kernel.cu describes."""

import numpy as np

from kernel_ladder.variant import Arrays, ceil_div
from kernels.conv.hopper.host import Host as Base
from kernels.conv.hopper.tiles import FILTERS
from kernels.conv.hopper_sparse.fours import EMPTY, deal_fours

PACKED_TAP_BYTES = 8 * (FILTERS + 1)


class Host(Base):
    def setup(self) -> None:
        shape, taps = self.shape, self.shape.filter_size**2
        self.plan()
        most_steps = ceil_div(shape.channels, self.tiles.step // 2)  # Any two channels can share a four.
        self.allocate(most_steps)
        capacity = self.groups * most_steps * (4 * self.tiles.step + taps * PACKED_TAP_BYTES)
        capacity += 2 * shape.filter_count * shape.channels * taps
        self.packed = self.input("packed_filters", (capacity,), "uint8")
        self.lay_out = self.kernel("lay_out_filters")
        self.conv = self.bind_conv(self.packed)

    def pack_constants(self, constants: Arrays) -> Arrays:
        shape, step = self.shape, self.tiles.step
        # (group, channel, tap, filter), with one more channel of zeros, which EMPTY picks.
        filters = constants["filters"].reshape(shape.filter_count, shape.channels, -1)
        filters = np.pad(filters, ((0, -len(filters) % FILTERS), (0, 1), (0, 0)))
        groups = filters.reshape(self.groups, FILTERS, shape.channels + 1, -1).transpose(0, 2, 3, 1)

        dealt = [deal_fours(group[:-1].reshape(shape.channels, -1) != 0, step) for group in groups]
        self.steps = max(map(len, dealt)) // step
        places = np.array([each + [EMPTY] * (self.steps * step - len(each)) for each in dealt], np.int32)
        weights = np.stack([group[order] for group, order in zip(groups, places, strict=True)])
        weights = weights.reshape(self.groups * self.steps, step, -1).transpose(0, 2, 1).reshape(-1, FILTERS * step)

        present = weights != 0
        counts = present.sum(axis=1, dtype=np.uint64)
        bitmaps = np.packbits(present, axis=1, bitorder="little").view(np.uint64)
        starts = np.maximum(places, 0) * np.int32(shape.height * shape.width)
        parts = starts, np.column_stack([bitmaps, counts.cumsum() - counts]), weights[present]
        return {"packed_filters": np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])}

    def prepare_constants(self) -> None:
        self.offsets.fill(0)
        taps = self.groups * self.steps * self.shape.filter_size**2
        self.lay_out(taps, FILTERS, self.packed, self.filter_rows, self.offsets, self.steps)
        # The two copies are short, so starting them costs as much as one of them. A graph starts both at once.
        self.send = self.device.graph(super().upload)

    def upload(self) -> None:
        self.send()

    def compute(self) -> None:
        self.conv(self.steps)
