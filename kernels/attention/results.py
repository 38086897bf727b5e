"""The host's side of results.cuh."""

from collections.abc import Callable, Mapping
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

from .sizes import Sizes

MERGE_THREADS, MOST_LANES = 128, 32


class Results:
    """The outputs, and where the keys are split, the parts."""

    def __init__(self, host: Variant, sizes: Sizes) -> None:
        self.device, self.splits = host.device, sizes.splits
        self.rows, self.dimension = sizes.heads * sizes.rows, host.shape.dimension
        self.output = host.output(dtype=host.defines["TYPE"])
        lse = host.output("lse") if host.shape.return_lse else None
        parts = statistics = None
        if self.splits > 1:
            parts = host.scratch("parts", (self.splits, self.rows, self.dimension))
            statistics = host.scratch("statistics", (self.splits, self.rows, 2))
        self.pointers = self.output, lse, parts, statistics

    def bind_merge(self, defines: Mapping[str, Any], dependent: bool = False) -> list[Callable[[], None]]:
        """The launches that join the parts: one, or none."""
        if self.splits == 1:
            return []
        # A thread reads up to four parts at once. More than that take turns, unless more lanes share them.
        lanes = min(MOST_LANES, 1 << (ceil_div(self.splits, 4) - 1).bit_length())
        blocks = ceil_div(self.rows * self.dimension // 4 * lanes, MERGE_THREADS)
        arguments = *self.pointers, self.rows, self.splits, lanes
        return [self.device.kernel("merge", defines).bind(blocks, MERGE_THREADS, *arguments, dependent=dependent)]
