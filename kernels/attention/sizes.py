"""The sizes that the tensor-core kernels are given, and how a host cuts their work."""

import struct
from typing import Any, NamedTuple

from kernel_ladder.variant import ceil_div, round_up

TALLEST_TILE = 128


class Sizes(NamedTuple):
    """As in sizes.cuh, which explains the fields."""

    heads: int
    rows: int
    group: int
    queries: int
    keys: int
    reach: int
    splits: int = 1

    def __bytes__(self) -> bytes:
        return struct.pack(f"{len(self)}i", *self)


def plain_sizes(shape: Any) -> Sizes:
    group = shape.heads // shape.kv_heads
    return Sizes(shape.batch * shape.heads, shape.queries, group, shape.queries, shape.keys, shape.reach)


def stacked_sizes(shape: Any) -> Sizes:
    """With the heads that share keys as the rows of one head, so that they fill a tile and read each key once.

    Long heads under a mask stay apart: a tile with the end of one and the start of the next could skip no keys.
    """
    sizes = plain_sizes(shape)
    if shape.causal and shape.queries >= TALLEST_TILE:
        return sizes
    return sizes._replace(heads=sizes.heads // sizes.group, rows=sizes.group * sizes.queries, group=1)


def fitted_tile(length: int, largest: int) -> int:
    """The smallest tile that covers a short `length` in as few steps as the largest does. Each size costs a build."""
    steps = ceil_div(length, largest)
    return largest if steps > 4 else max(48, round_up(ceil_div(length, steps), 16))


def busiest(job_costs: list[float], copies: int, blocks: int) -> float:
    """About when the last of `blocks` ends, if they share `copies` of each job and take the longest first."""
    shortest_waves = ceil_div(copies * len(job_costs), blocks) * min(job_costs)
    return max(copies * sum(job_costs) / blocks, shortest_waves, *job_costs)


def choose_splits(tiles: int, steps: int, blocks: int, start_cost: float, merge_cost: float) -> int:
    """Among how many jobs to share each tile's `steps`, so that the busiest of `blocks` ends soonest.

    The costs, in steps, are those of starting a job and of joining the parts.
    """

    def cost(splits: int) -> float:
        return ceil_div(tiles * splits, blocks) * (ceil_div(steps, splits) + start_cost) + merge_cost * (splits > 1)

    return min(range(1, min(steps, blocks) + 1), key=cost)
