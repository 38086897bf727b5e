from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    def setup(self) -> None:
        shape, warps, heads = self.shape, self.defines["WARPS"], self.shape.batch * self.shape.heads
        arrays = *(self.input(name, dtype="float16") for name in "qkv"), self.output(dtype="float16")
        # Two strips a warp halve the loads of k and v from shared memory, but a short job needs the blocks more.
        is_long = heads * (shape.queries // (32 * warps)) >= 8 * self.device.multiprocessors
        strips = 2 if is_long else 1
        tile_queries = 16 * strips * warps
        blocks = heads * ceil_div(shape.queries, tile_queries)
        shared = 2 * shape.dimension * (tile_queries + 2 * self.defines["TILE_KEYS"])
        kernel = self.device.kernel("attention", defines={"DIMENSION": shape.dimension, "STRIPS": strips})
        self.attend = kernel.bind(blocks, 32 * warps, *arrays, shape.queries, shape.keys, shape.reach, shared=shared)

    def compute(self) -> None:
        self.attend()
