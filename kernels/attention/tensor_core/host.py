import math

from kernel_ladder.variant import Variant, ceil_div

from ..results import Results
from ..sizes import Sizes, choose_splits, stacked_sizes

THREADS, STRIP_QUERIES, TILE_KEYS = 128, 64, 64  # A strip is 16 queries for each of the four warps.
BAND = 8  # heads that are worked on together under a mask


class Host(Variant):
    def setup(self) -> None:
        sizes, dimension = stacked_sizes(self.shape), self.shape.dimension
        strips, splits = self.choose_plan(sizes)
        sizes = sizes._replace(splits=splits)
        q, k, v = (self.input(name, dtype=self.defines["TYPE"]) for name in "qkv")
        results = Results(self, sizes)

        defines = {"DIMENSION": dimension, "STRIPS": strips}
        grid = sizes.heads * ceil_div(sizes.rows, strips * STRIP_QUERIES), splits
        shared = 2 * dimension * (strips * STRIP_QUERIES + 2 * TILE_KEYS)
        band = math.gcd(sizes.heads, BAND) if self.shape.causal else 1
        kernel = self.device.kernel("attention", defines)
        attend = kernel.bind(grid, THREADS, q, k, v, *results.pointers, bytes(sizes), band, shared=shared)
        self.steps = [attend, *results.bind_merge(defines)]

    def choose_plan(self, sizes: Sizes) -> tuple[int, int]:
        """The strips of a warp, and the splits of the keys."""
        sm_count, is_short_causal = self.device.multiprocessors, self.shape.causal and sizes.keys <= 1024
        # Two strips halve the loads of k and v from shared memory. But a short job needs the blocks more, and under a
        # mask, taller tiles waste more on the diagonal.
        if sizes.heads * (sizes.rows // (2 * STRIP_QUERIES)) >= 3.5 * sm_count and not is_short_causal:
            return 2, 1
        tiles, steps = sizes.heads * ceil_div(sizes.rows, STRIP_QUERIES), ceil_div(sizes.keys, TILE_KEYS)
        blocks = sm_count * 256 // self.shape.dimension  # that run at once
        return 1, choose_splits(tiles, steps, blocks, start_cost=1, merge_cost=3) if tiles < blocks else 1

    def compute(self) -> None:
        for step in self.steps:
            step()
