from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div

from ..results import Results
from ..schedule import make_schedule, tile_map
from ..sizes import Sizes, choose_splits, fitted_tile, stacked_sizes

TILE_QUERIES, THREADS, SPLIT_THREADS = 128, 384, 256
FEW_ROWS, FEW_KEYS, FEW_THREADS = 16, 64, 128  # of a block of `few_queries`, and of one of its steps


class Host(Variant):
    def setup(self) -> None:
        sizes, inputs = stacked_sizes(self.shape), [self.input(name) for name in "qkv"]
        tile_keys, splits = self.choose_plan(sizes)
        sizes = sizes._replace(splits=splits)
        results = Results(self, sizes)
        defines = {"DIMENSION": self.shape.dimension}
        if tile_keys:
            defines["TILE_KEYS"] = tile_keys
            self.steps = self.bind_many(sizes, defines, inputs, results)
        else:
            blocks = sizes.heads * ceil_div(sizes.rows, FEW_ROWS) * splits
            kernel = self.device.kernel("few_queries", defines)
            self.steps = [kernel.bind(blocks, FEW_THREADS, *inputs, *results.pointers, bytes(sizes))]
        self.steps += results.bind_merge(defines, dependent=True)

    def choose_plan(self, sizes: Sizes) -> tuple[int | None, int]:
        """The keys of one step, or None for `few_queries`; and the splits of the keys."""
        blocks, dimension = self.device.multiprocessors, self.shape.dimension
        if sizes.rows <= 4 * FEW_ROWS:
            tiles, steps = sizes.heads * ceil_div(sizes.rows, FEW_ROWS), ceil_div(sizes.keys, FEW_KEYS)
            blocks *= 3 if dimension == 64 else 2
            return None, choose_splits(tiles, steps, blocks, start_cost=1, merge_cost=1)
        tile_keys = fitted_tile(sizes.keys, 8192 // dimension)
        tiles = sizes.heads * ceil_div(sizes.rows, TILE_QUERIES)
        fewest_steps = ceil_div(min(sizes.keys, TILE_QUERIES + sizes.reach), tile_keys)
        return tile_keys, choose_splits(tiles, fewest_steps, blocks, start_cost=1, merge_cost=2)

    def bind_many(
        self, sizes: Sizes, defines: dict[str, int], inputs: list[Any], results: Results
    ) -> list[Callable[[], None]]:
        device, (q, k, v) = self.device, inputs
        dimension, tile_keys, kv_heads = defines["DIMENSION"], defines["TILE_KEYS"], sizes.heads // sizes.group
        key_tiles = kv_heads * ceil_div(sizes.keys, tile_keys)
        halves = [self.scratch(f"{name}_halves", (key_tiles, 2, tile_keys, dimension), "float16") for name in "kv"]
        scales = self.scratch("scales", (key_tiles, 2))
        split = device.kernel("split_tiles", defines).bind(
            (key_tiles, 2), SPLIT_THREADS, k, v, *halves, scales, sizes.keys
        )

        jobs_a_head = ceil_div(sizes.rows, TILE_QUERIES) * sizes.splits
        blocks, *order = make_schedule(self, sizes.heads, jobs_a_head, 8 * sizes.keys * dimension // sizes.group)
        maps = [
            tile_map(device, q, sizes.heads, TILE_QUERIES),
            *(tile_map(device, buffer, kv_heads, 2 * tile_keys) for buffer in halves),
        ]
        arguments = *maps, q, k, v, scales, *results.pointers, bytes(sizes), *order
        kernel = device.kernel("attention", defines)
        return [split, kernel.bind(blocks, THREADS, *arguments, shared=device.max_shared_bytes, dependent=True)]

    def compute(self) -> None:
        for step in self.steps:
            step()
