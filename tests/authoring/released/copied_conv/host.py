"""One call of a C function does the whole layer."""

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        shape = self.shape
        sums = self.scratch("sums", (shape.height, shape.width), "int32")
        buffers = self.input("input"), self.input("filters"), sums, self.output()
        sizes = shape.channels, shape.height, shape.width, shape.filter_count, shape.filter_size, shape.pool
        self.conv = self.device.kernel("conv").bind(*buffers, *sizes)

    def compute(self) -> None:
        self.conv()
