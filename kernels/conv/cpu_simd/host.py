"""Channels go last in both arrays, and the input is padded. Only the filters' copy is made once."""

from kernel_ladder.variant import Arrays, Variant


class Host(Variant):
    def setup(self) -> None:
        shape, size = self.shape, self.shape.filter_size
        maps = self.scratch("channels_last", (shape.height + size - 1, shape.width + size - 1, shape.channels), "int16")
        filters = self.input("filters", (shape.filter_count, size, size, shape.channels), "int16")
        sums = self.scratch("sums", (shape.filter_count, shape.height, shape.width), "int32")
        sizes = shape.channels, shape.height, shape.width, shape.filter_count, size
        self.channels_last = self.device.kernel("channels_last").bind(self.input("input"), maps, *sizes[:3], size // 2)
        self.correlate = self.device.kernel("correlate").bind(maps, filters, sums, *sizes)
        self.relu_pool = self.device.kernel("relu_pool").bind(sums, self.output(), *sums.shape, shape.pool)

    def pack_constants(self, constants: Arrays) -> Arrays:
        return {"filters": constants["filters"].transpose(0, 2, 3, 1)}

    def compute(self) -> None:
        self.channels_last()
        self.correlate()
        self.relu_pool()
