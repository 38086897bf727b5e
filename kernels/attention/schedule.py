"""The host's side of schedule.cuh and tma_tiles.cuh."""

from typing import Any, NamedTuple

from kernel_ladder.variant import Variant, ceil_div

PANEL_BYTES, WARP_ROWS = 128, 16


class Schedule(NamedTuple):
    blocks: int
    band: int
    tickets: Any


def make_schedule(host: Variant, heads: int, jobs_a_head: int, bytes_a_head: int) -> Schedule:
    """`bytes_a_head` are those that each of a head's jobs reads again."""
    device, jobs = host.device, heads * jobs_a_head
    blocks = min(jobs, device.multiprocessors)
    # Blocks that read one head at the same time draw less power. Jobs of unequal length need more heads to choose
    # from, which must stay in L2.
    if not host.shape.causal or jobs_a_head == 1 or jobs == blocks:
        return Schedule(blocks, 1, None)
    band = min(heads, ceil_div(device.cache_bytes // 4, bytes_a_head))
    return Schedule(blocks, band, host.prepared("tickets", (1,), "uint32"))


def tile_map(device: Any, buffer: Any, heads: int, rows: int) -> bytes:
    """The tensor map for tiles of `rows` rows, of an array that is seen as `heads` heads."""
    by_head = buffer.reshape(heads, -1, buffer.shape[-1])
    return bytes(device.tensor_map(by_head, (1, rows, PANEL_BYTES // buffer.dtype.itemsize), PANEL_BYTES))
