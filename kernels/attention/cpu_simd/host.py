from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        shape = self.shape
        arrays = *map(self.input, "qkv"), self.output()
        sizes = shape.batch * shape.heads, shape.queries, shape.keys, shape.dimension, shape.reach
        self.attend = self.device.kernel("attention").bind(*arrays, *sizes)

    def compute(self) -> None:
        self.attend()
