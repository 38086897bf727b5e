"""Preparation splits both operands into bytes, in the order of layout.cuh. The layer itself is one launch."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Unsupported, Variant, ceil_div, round_up

SIZE, POOL = 3, 2
FILTERS, TILE_ROWS, TILE_COLUMNS = 64, 16, 8
PADDED_ROWS, PADDED_COLUMNS = TILE_ROWS + SIZE - 1, TILE_COLUMNS + SIZE - 1
CLUSTER = 2
MAX_GRID = 65535  # in its second and third dimensions
INBOX_BYTES, BARRIER_BYTES = 4 * FILTERS * TILE_ROWS * TILE_COLUMNS // CLUSTER, 256
SPLIT_THREADS = 256


class Host(Variant):
    threads = 288
    filter_step_bytes = SIZE * SIZE * 2 * FILTERS * 32

    def setup(self) -> None:
        shape, step = self.shape, self.defines["STEP"]
        self.steps = round_up(ceil_div(shape.channels, step), CLUSTER)
        self.groups = ceil_div(shape.filter_count, FILTERS)
        if (shape.filter_size, shape.pool) != (SIZE, POOL):
            raise Unsupported("this kernel takes 3×3 filters with pool=2; tensor_core takes any")
        if max(self.steps, self.groups) > MAX_GRID:
            raise Unsupported("there are too many channels or filters for this kernel's grid")
        across, down = ceil_div(shape.width, TILE_COLUMNS), ceil_div(shape.height, TILE_ROWS)
        self.tiles = across * down
        map_step_bytes = 2 * step * PADDED_ROWS * PADDED_COLUMNS
        maps = self.prepared("map_steps", (self.tiles, self.steps, map_step_bytes), "int8")
        filters = self.prepared("filter_steps", (self.groups, self.steps, self.filter_step_bytes), "uint8")
        offsets = self.prepared("offsets", (self.groups * FILTERS,), "uint32")
        self.input("input")
        self.preparations = [self.bind_over_tiles("split_input", maps)]
        more = self.plan_filters(self.input("filters"), filters, offsets)

        shared = self.defines["STAGES"] * (map_step_bytes + self.filter_step_bytes) + INBOX_BYTES + BARRIER_BYTES
        sizes = self.steps, shape.filter_count, shape.height, shape.width
        arguments = maps, filters, offsets, self.output(), *sizes, *more
        self.conv = self.device.kernel("conv").bind(
            (CLUSTER * across, down, self.groups), self.threads, *arguments, shared=shared
        )

    def plan_filters(self, *buffers: Any) -> tuple[Any, ...]:
        """Add the preparation of the filters, and return any further arguments of `conv`."""
        split = self.device.kernel("split_filters")
        self.preparations.append(split.bind(self.shape.filter_count, 32, *buffers, self.shape.channels, self.steps))
        return ()

    def bind_over_tiles(self, kernel: str, *targets: Any) -> Callable[[], None]:
        """A launch that reads the input, with a block for each tile and step."""
        maps = self.inputs["input"]
        return self.device.kernel(kernel).bind((self.tiles, self.steps), SPLIT_THREADS, maps, *targets, *maps.shape)

    def prepare(self) -> None:
        for launch in self.preparations:
            launch()

    def compute(self) -> None:
        self.conv()
