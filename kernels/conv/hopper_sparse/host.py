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
        filter_count, batch = self.groups * FILTERS, self.defines["BATCH"]
        room = SIZE * SIZE * channels // 2  # A filter with no zeros leaves half of its weights over.
        capacity = 1 + ceil_div(ceil_div(FILTERS, TEAMS) * room, batch)
        by_filter = self.prepared("leftovers", (filter_count, room), "uint64")
        counts = self.prepared("counts", (filter_count,), "int32")
        lists = self.prepared("lists", (self.groups * TEAMS, capacity, batch), "uint64")
        batches = self.prepared("batches", (self.groups * TEAMS,), "int32")
        split, deal = self.device.kernel("split_filters"), self.device.kernel("deal_leftovers")
        sizes = shape.filter_count, shape.channels, self.steps, room
        self.preparations += [
            self.bind_over_tiles("copy_rows", heads, tails),
            split.bind(filter_count, SPLIT_THREADS, *buffers, by_filter, counts, *sizes),
            deal.bind(self.groups, SPLIT_THREADS, by_filter, counts, lists, batches, room, capacity),
        ]
        return heads, tails, lists, batches, capacity
