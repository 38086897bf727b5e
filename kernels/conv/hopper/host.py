"""The filters are split into bytes once, in the order of layout.cuh. The layer itself is one launch."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

from .tiles import CLUSTERS, FILTERS, THREADS, Tiles, choose_tiles


class Host(Variant):
    def setup(self) -> None:
        self.plan()
        self.allocate(ceil_div(self.shape.channels, self.tiles.tile_k))
        buffers = self.input("filters"), self.filter_rows, self.offsets
        self.lay_out = self.kernel("lay_out_filters").bind(self.shape.filter_count, 32, *buffers)
        self.conv = self.bind_conv()

    def resident(self) -> dict[int, int]:
        """How many clusters of each size run at once. Any kernel can tell, once its blocks take an SM each."""
        any_kernel = self.device.kernel("lay_out_filters")
        return {size: any_kernel.resident_clusters(THREADS, size, self.device.max_shared_bytes) for size in CLUSTERS}

    def choose(self) -> Tiles:
        return choose_tiles(self.shape, self.defines["STEP"], self.resident(), self.device.max_shared_bytes)

    def plan(self) -> None:
        self.tiles = self.choose()
        self.stages = min(self.defines["MOST_STAGES"], self.tiles.filter_stages(self.device.max_shared_bytes))
        self.groups = ceil_div(self.shape.filter_count, FILTERS)

    def allocate(self, k_tiles: int) -> None:
        rows = self.groups * k_tiles * self.shape.filter_size
        self.filter_rows = self.prepared("filter_rows", (rows, self.tiles.filter_row_bytes), "uint8")
        self.offsets = self.prepared("offsets", (self.groups * FILTERS,), "uint32")

    def kernel(self, name: str) -> Any:
        return self.device.kernel(name, defines=self.tiles.defines(self.stages))

    def bind_conv(self, *more: Any) -> Callable[..., None]:
        buffers = self.input("input"), self.filter_rows, self.offsets, self.output(), *more
        return self.kernel("conv").bind(self.tiles.grid, THREADS, *buffers, shared=self.tiles.shared_bytes(self.stages))

    def prepare_constants(self) -> None:
        self.lay_out()

    def compute(self) -> None:
        self.conv()
