from collections.abc import Callable

from kernel_ladder.variant import Variant, ceil_div

TILE_KEYS = 32


class Host(Variant):
    def setup(self) -> None:
        self.heads = self.shape.batch * self.shape.heads
        self.arrays = *map(self.input, "qkv"), self.output()
        self.attend = self.bind_heads(0, self.heads)

    def bind_heads(self, start: int, stop: int) -> Callable[[], None]:
        shape, tile_queries = self.shape, self.defines["TILE_QUERIES"]
        floats = tile_queries * (shape.dimension + TILE_KEYS) + TILE_KEYS * (2 * shape.dimension + 4)
        blocks = (stop - start) * ceil_div(shape.queries, tile_queries)
        pointers = (array.at(start * array.size // self.heads) for array in self.arrays)
        return self.device.kernel("attention", defines={"DIMENSION": shape.dimension}).bind(
            blocks, self.defines["THREADS"], *pointers, shape.queries, shape.keys, shape.reach, shared=4 * floats
        )

    def compute(self) -> None:
        self.attend()
