from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from kernel_ladder.variant import Variant

TILE_QUERIES = 256


class Host(Variant):
    """A thread for each head, since the BLAS's own threads would leave the softmax to one core."""

    def setup(self) -> None:
        arrays = *map(self.input, "qkv"), self.output()
        self.by_head = [array.host.reshape(-1, *array.shape[2:]) for array in arrays]
        self.mask = np.triu(np.full((TILE_QUERIES, TILE_QUERIES), -np.inf, np.float32), 1)
        self.blas, self.pool = ThreadpoolController(), ThreadPoolExecutor(self.device.threads)

    def compute(self) -> None:
        with self.blas.limit(limits=1):
            list(self.pool.map(self.attend, *self.by_head))

    def attend(self, q: np.ndarray, k: np.ndarray, v: np.ndarray, output: np.ndarray) -> None:
        """A tile of queries at a time, which keeps the scores in cache and skips most of what a causal mask hides."""
        shape = self.shape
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
