"""Preparation splits both operands into bytes, in the order of layout.cuh. The layer itself is one launch."""

from kernel_ladder.variant import Unsupported, Variant, ceil_div, round_up

SIZE, POOL = 3, 2
FILTERS, TILE_ROWS, TILE_COLUMNS, STEP = 64, 16, 8, 32
CLUSTER, THREADS = 2, 288
MAX_STEPS = 65535  # a grid's second dimension
MAP_STEP_BYTES = 2 * STEP * (TILE_ROWS + SIZE - 1) * (TILE_COLUMNS + SIZE - 1)
FILTER_STEP_BYTES = 2 * STEP * SIZE * SIZE * FILTERS
INBOX_BYTES = 4 * FILTERS * TILE_ROWS * TILE_COLUMNS // CLUSTER


class Host(Variant):
    def setup(self) -> None:
        shape, kernel = self.shape, self.device.kernel
        steps = round_up(ceil_div(shape.channels, STEP), CLUSTER)
        if (shape.filter_size, shape.pool) != (SIZE, POOL) or steps > MAX_STEPS:
            raise Unsupported(
                "this kernel takes 3×3 filters with pool=2, and up to 2 million channels; see tensor_core"
            )
        groups = ceil_div(shape.filter_count, FILTERS)
        tiles = ceil_div(shape.height, TILE_ROWS) * ceil_div(shape.width, TILE_COLUMNS)
        maps = self.prepared("map_steps", (tiles, steps, MAP_STEP_BYTES), "int8")
        filters = self.prepared("filter_steps", (groups, steps, FILTER_STEP_BYTES), "uint8")
        offsets = self.prepared("offsets", (groups * FILTERS,), "uint32")
        self.split_input = kernel("split_input").bind(
            (tiles, steps), 256, self.input("input"), maps, shape.channels, shape.height, shape.width
        )
        self.split_filters = kernel("split_filters").bind(
            shape.filter_count, 32, self.input("filters"), filters, offsets, shape.channels, steps
        )
        shared = self.defines["STAGES"] * (MAP_STEP_BYTES + FILTER_STEP_BYTES) + INBOX_BYTES
        sizes = steps, tiles, shape.filter_count, shape.height, shape.width
        self.conv = kernel("conv").bind(
            CLUSTER * tiles * groups, THREADS, maps, filters, offsets, self.output(), *sizes, shared=shared
        )

    def prepare(self) -> None:
        self.split_input()
        self.split_filters()

    def compute(self) -> None:
        self.conv()
