# idea = "NumPy and its BLAS on a tile of queries at a time, with the heads shared among all cores."
# precision = "fp32"
# rung = 100
# peer = true
# parallel = true
# nominal_gflops = 5

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

TILE_QUERIES = 256
MASK = np.triu(np.full((TILE_QUERIES, TILE_QUERIES), -np.inf, np.float32), 1)
# The BLAS's threads take a head each instead, since on their own they would leave the softmax to one core.
BLAS = ThreadpoolController().select(user_api="blas")
POOL = ThreadPoolExecutor(max((library["num_threads"] for library in BLAS.info()), default=None))


def solve(q: np.ndarray, k: np.ndarray, v: np.ndarray, output: np.ndarray, causal: bool, reach: int) -> None:
    group = q.shape[1] // k.shape[1]

    def attend(head: tuple[int, ...]) -> None:
        """A tile of queries at a time, which keeps the scores in cache and skips most of what a causal mask hides."""
        its_k, its_v = k[head[0], head[1] // group], v[head[0], head[1] // group]
        for start in range(0, q.shape[2], TILE_QUERIES):
            tile = q[head][start : start + TILE_QUERIES] * q.shape[3] ** -0.5
            height = len(tile)
            seen = start + height + reach
            scores = tile @ its_k[:seen].T
            if causal:
                scores[:, -height:] += MASK[:height, :height]
            scores -= scores.max(axis=1, keepdims=True)
            np.maximum(scores, -60, out=scores)  # Lower ones add nothing, and subnormal weights are very slow.
            weights = np.exp(scores, out=scores)
            output[head][start : start + height] = weights @ its_v[:seen] / weights.sum(axis=1, keepdims=True)

    with BLAS.limit(limits=1):
        list(POOL.map(attend, np.ndindex(q.shape[:2])))
