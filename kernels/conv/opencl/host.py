from kernel_ladder.variant import Variant, ceil_div

TILE_WIDTH = 16
# Half of the least that OpenCL 1.2 promises. With more, fewer work-groups fit a compute unit at once.
WANTED_LOCAL_BYTES = 16 << 10


class Host(Variant):
    def setup(self) -> None:
        shape, device = self.shape, self.device
        threads, filters, size = self.defines["THREADS"], self.defines["FILTERS"], shape.filter_size
        tile_height = threads // TILE_WIDTH
        pixels, weights = (tile_height + size - 1) * (TILE_WIDTH + size - 1), size * size * filters  # of a channel
        stage = max(1, min(WANTED_LOCAL_BYTES, device.local_bytes // 2) // (4 * (pixels + weights)))

        sums, output = self.scratch("sums", (shape.filter_count, shape.height, shape.width), "int32"), self.output()
        self.correlate = device.kernel("correlate").bind(
            tuple(map(ceil_div, sums.shape[::-1], (TILE_WIDTH, tile_height, filters))),
            (TILE_WIDTH, tile_height),
            *(self.input("input"), self.input("filters"), sums),
            *(shape.filter_count, shape.channels, shape.height, shape.width, size, stage),
            *(device.local(stage * pixels, "int32"), device.local(stage * weights, "int32")),
        )
        self.relu_pool = device.kernel("relu_pool").bind(
            ceil_div(output.size, threads), threads, sums, output, *sums.shape, shape.pool
        )

    def compute(self) -> None:
        self.correlate()
        self.relu_pool()
