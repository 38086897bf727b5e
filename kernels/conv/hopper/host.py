"""The filters are split into bytes once, in the order of layout.cuh. The layer itself is one launch."""

from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div
from kernels.conv.hopper.tiles import CLUSTERS, FILTERS, THREADS, choose_tiles


class Host(Variant):
    def setup(self) -> None:
        self.plan()
        self.allocate(ceil_div(self.shape.channels, self.tiles.step))
        buffers = self.input("filters"), self.filter_rows, self.offsets
        self.lay_out = self.kernel("lay_out_filters").bind(self.shape.filter_count, 32, *buffers)
        self.conv = self.bind_conv()

    def plan(self) -> None:
        # Any kernel can tell how many clusters fit, once its blocks take a multiprocessor each.
        any_kernel, limit = self.device.kernel("lay_out_filters"), self.device.max_shared_bytes
        resident = {size: any_kernel.resident_clusters(THREADS, size, limit) for size in CLUSTERS}
        self.tiles = choose_tiles(self.shape, self.defines["STEP"], resident, limit)
        self.stages = min(self.defines["MOST_STAGES"], self.tiles.filter_stages(limit))
        self.groups = ceil_div(self.shape.filter_count, FILTERS)

    def allocate(self, steps: int) -> None:
        rows = self.groups * steps * self.shape.filter_size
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
