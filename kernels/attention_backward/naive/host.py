from kernel_ladder.variant import Variant, ceil_div

TILE_QUERIES, TILE_KEYS = 32, 8


class Host(Variant):
    def setup(self) -> None:
        shape, kernel = self.shape, self.device.kernel
        heads, queries, keys, dimension = shape.batch * shape.heads, shape.queries, shape.keys, shape.dimension
        q, k, v, output, lse, grad_output = map(self.input, ("q", "k", "v", "output", "lse", "grad_output"))
        grad_q, grad_k, grad_v = map(self.output, ("grad_q", "grad_k", "grad_v"))
        weights, grad_scores = (self.scratch(name, (heads, queries, keys)) for name in ("weights", "grad_scores"))
        tiles = heads * ceil_div(keys, TILE_KEYS) * ceil_div(queries, TILE_QUERIES)
        sizes = queries, keys, dimension, shape.reach, shape.heads // shape.kv_heads
        self.steps = [
            kernel("differentiate").bind(
                tiles, (TILE_KEYS, TILE_QUERIES), q, k, v, output, lse, grad_output, weights, grad_scores, *sizes
            ),
            kernel("query_gradients").bind(heads * queries, dimension, grad_scores, k, grad_q, *sizes),
            kernel("key_gradients").bind(
                k.size // dimension, dimension, weights, grad_scores, q, grad_output, grad_k, grad_v, *sizes
            ),
        ]

    def compute(self) -> None:
        for step in self.steps:
            step()
