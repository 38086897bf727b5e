"""As `hopper`, with lists for the leftover weights and an unsplit copy of the input for them to read."""

from typing import Any

from kernel_ladder.variant import ceil_div
from kernels.conv.hopper.host import FILTERS, PADDED_ROWS, SIZE, SPLIT_THREADS
from kernels.conv.hopper.host import Host as Base

TEAMS = 12
PLACES_BYTES = SIZE * SIZE * 128 * 4


class Host(Base):
    threads = 384
    filter_step_bytes = PLACES_BYTES + Base.filter_step_bytes

    def plan_filters(self, *buffers: Any) -> tuple[Any, ...]:
        shape, channels = self.shape, self.steps * self.defines["STEP"]
        heads = self.prepared("heads", (self.tiles, channels, PADDED_ROWS, 8), "int16")
        tails = self.prepared("tails", (self.tiles, channels, PADDED_ROWS, 2), "int16")
        # Room for filters with no zeros, half of whose weights are left over.
        capacity = 1 + ceil_div(ceil_div(FILTERS, TEAMS) * SIZE * SIZE * channels // 2, self.defines["BATCH"])
        lists = self.prepared("leftovers", (self.groups * TEAMS, capacity, self.defines["BATCH"]), "uint64")
        counts = self.prepared("counts", (self.groups * TEAMS,), "int32")
        sizes = shape.filter_count, shape.channels, self.steps, capacity
        self.preparations += [
            self.bind_over_tiles("copy_rows", heads, tails),
            self.device.kernel("split_filters").bind(counts.size, SPLIT_THREADS, *buffers, lists, counts, *sizes),
        ]
        return heads, tails, lists, counts, capacity
