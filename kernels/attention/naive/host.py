from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    def setup(self) -> None:
        shape, kernel = self.shape, self.device.kernel
        heads, queries, keys = shape.batch * shape.heads, shape.queries, shape.keys
        scores = self.scratch("scores", (heads, queries, keys))
        q, k, v, output = *map(self.input, "qkv"), self.output()
        tile = self.defines["TILE_KEYS"], self.defines["TILE_QUERIES"]
        tiles = heads * ceil_div(keys, tile[0]) * ceil_div(queries, tile[1])
        sizes = queries, keys, shape.dimension, shape.reach
        self.steps = [
            kernel("score").bind(tiles, tile, q, k, scores, *sizes),
            kernel("softmax").bind(heads * queries, 32, scores, queries, keys, shape.reach),
            kernel("weigh").bind(heads * queries, shape.dimension, scores, v, output, *sizes),
        ]

    def compute(self) -> None:
        for step in self.steps:
            step()
