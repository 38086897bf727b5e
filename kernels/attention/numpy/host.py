import numpy as np

from kernel_ladder.variant import Variant

TILE_QUERIES = 256


class Host(Variant):
    """A tile of queries at a time, which keeps the scores in cache and skips most of what a causal mask hides."""

    def setup(self) -> None:
        arrays = *map(self.input, "qkv"), self.output()
        self.heads = list(zip(*(array.host.reshape(-1, *array.shape[2:]) for array in arrays), strict=True))
        self.mask = np.triu(np.full((TILE_QUERIES, TILE_QUERIES), -np.inf, np.float32), 1)

    def compute(self) -> None:
        shape = self.shape
        for q, k, v, output in self.heads:
            for start in range(0, shape.queries, TILE_QUERIES):
                tile = q[start : start + TILE_QUERIES] * shape.dimension**-0.5
                height = len(tile)
                seen = min(shape.keys, start + height + shape.reach)
                scores = tile @ k[:seen].T
                if shape.causal:
                    scores[:, -height:] += self.mask[:height, :height]
                scores -= scores.max(axis=1, keepdims=True)
                np.maximum(scores, -60, out=scores)  # Lower ones add nothing, and subnormal weights are very slow.
                weights = np.exp(scores, out=scores)
                output[start : start + height] = weights @ v[:seen] / weights.sum(axis=1, keepdims=True)
