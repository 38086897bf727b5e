from kernel_ladder.variant import Variant, ceil_div

PANEL, SWIZZLE, WARP_ROWS = 64, 128, 16
JOB_COST, MERGE_COST = 2, 3  # in steps of one tile of keys


class Host(Variant):
    def setup(self) -> None:
        shape, device, tile_keys = self.shape, self.device, self.defines["TILE_KEYS"]
        heads, queries, keys, dimension = shape.batch * shape.heads, shape.queries, shape.keys, shape.dimension
        warpgroups = 1 if queries <= 64 else 2
        tile_queries = 64 * warpgroups
        tiles = heads * ceil_div(queries, tile_queries)
        splits = choose_splits(tiles, ceil_div(min(keys, tile_queries + shape.reach), tile_keys), device.multiprocessors)
        group = min(heads, max(1, device.cache_bytes // 3 // (4 * keys * dimension)))

        q, k, v = (self.input(name, dtype="bfloat16") for name in "qkv")
        output = self.output(dtype="bfloat16")
        maps = [
            device.tensor_map(buffer.reshape(heads, -1, dimension), (1, rows, PANEL), SWIZZLE)
            for buffer, rows in ((q, tile_queries), (k, tile_keys), (v, tile_keys), (output, WARP_ROWS))
        ]
        parts = statistics = None
        if splits > 1:
            parts = self.scratch("parts", (heads, queries, splits, dimension))
            statistics = self.scratch("statistics", (heads, queries, splits, 2))

        defines = {"DIMENSION": dimension, "WARPGROUPS": warpgroups, "SPLIT": int(splits > 1)}
        grid = min(tiles * splits, device.multiprocessors), 128 * (warpgroups + 1)
        arguments = *maps, parts, statistics, heads, queries, keys, shape.reach, splits, group
        self.steps = [device.kernel("attention", defines=defines).bind(*grid, *arguments, shared=device.max_shared_bytes)]
        if splits > 1:
            merge = device.kernel("merge", defines=defines)
            self.steps.append(merge.bind(heads * queries, dimension, parts, statistics, output, splits))

    def compute(self) -> None:
        for step in self.steps:
            step()


def choose_splits(tiles: int, steps: int, blocks: int) -> int:
    """Among how many jobs to share a tile's `steps`, so that the busiest block ends soonest."""

    def cost(splits: int) -> int:
        return ceil_div(tiles * splits, blocks) * (ceil_div(steps, splits) + JOB_COST) + MERGE_COST * (splits > 1)

    return min(range(1, min(steps, blocks) + 1), key=cost)
