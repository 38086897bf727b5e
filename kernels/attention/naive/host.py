from kernel_ladder.variant import Variant, ceil_div

TILE_QUERIES, TILE_KEYS = 32, 8


class Host(Variant):
    def setup(self) -> None:
        shape, kernel = self.shape, self.device.kernel
        heads, queries, keys = shape.batch * shape.heads, shape.queries, shape.keys
        scores = self.scratch("scores", (heads, queries, keys))
        q, k, v, output = *map(self.input, "qkv"), self.output()
        lse = self.output("lse") if shape.return_lse else None
        tiles = heads * ceil_div(keys, TILE_KEYS) * ceil_div(queries, TILE_QUERIES)
        sizes = queries, keys, shape.dimension, shape.reach, shape.heads // shape.kv_heads
        self.steps = [
            kernel("score").bind(tiles, (TILE_KEYS, TILE_QUERIES), q, k, scores, *sizes),
            kernel("softmax").bind(heads * queries, 32, scores, lse, queries, keys, shape.reach),
            kernel("weigh").bind(heads * queries, shape.dimension, scores, v, output, *sizes),
        ]

    def compute(self) -> None:
        for step in self.steps:
            step()
