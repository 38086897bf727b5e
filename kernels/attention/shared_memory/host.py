from collections.abc import Callable

from kernel_ladder.variant import Variant, ceil_div

TILE_KEYS = 32


class Host(Variant):
    def setup(self) -> None:
        shape = self.shape
        self.kv_heads = shape.batch * shape.kv_heads
        self.arrays = [*map(self.input, "qkv"), self.output(), self.output("lse") if shape.return_lse else None]
        self.attend = self.bind_heads(0, self.kv_heads)

    def bind_heads(self, start: int, stop: int) -> Callable[[], None]:
        """The launch for these heads of k and v, and for the queries that share them."""
        shape, tile_queries, group = self.shape, self.defines["TILE_QUERIES"], self.shape.heads // self.shape.kv_heads
        floats = tile_queries * (shape.dimension + TILE_KEYS) + TILE_KEYS * (2 * shape.dimension + 4)
        blocks = (stop - start) * group * ceil_div(shape.queries, tile_queries)
        pointers = (array and array.at(start * array.size // self.kv_heads) for array in self.arrays)
        sizes = shape.queries, shape.keys, shape.reach, group
        kernel = self.device.kernel("attention", defines={"DIMENSION": shape.dimension})
        return kernel.bind(blocks, self.defines["THREADS"], *pointers, *sizes, shared=4 * floats)

    def compute(self) -> None:
        self.attend()
