from kernel_ladder.variant import Variant, ceil_div

PANEL, SWIZZLE, WARP_ROWS = 64, 128, 16
JOB_COST, MERGE_COST = 2, 3  # in steps of one tile of keys


class Host(Variant):
    def setup(self) -> None:
        shape, device = self.shape, self.device
        heads, queries, keys, dimension = shape.batch * shape.heads, shape.queries, shape.keys, shape.dimension
        warpgroups, tile_keys = self.choose_tile()
        tile_queries = 64 * warpgroups
        tiles = heads * ceil_div(queries, tile_queries)
        fewest_steps = ceil_div(min(keys, tile_queries + shape.reach), tile_keys)
        splits = choose_splits(tiles, fewest_steps, device.multiprocessors)
        # Blocks that read one head at the same time draw less power. Jobs of unequal length need more heads to choose
        # from, whose keys and values must stay in L2.
        group = min(heads, ceil_div(device.cache_bytes // 4, 4 * keys * dimension)) if shape.causal else 1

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

        defines = {"DIMENSION": dimension, "WARPGROUPS": warpgroups, "TILE_KEYS": tile_keys}
        blocks, threads = min(tiles * splits, device.multiprocessors), 128 * (warpgroups + 1)
        arguments = *maps, parts, statistics, heads, queries, keys, shape.reach, splits, group
        attention = device.kernel("attention", defines)
        self.steps = [attention.bind(blocks, threads, *arguments, shared=device.max_shared_bytes)]
        if splits > 1:
            merge = device.kernel("merge", defines)
            self.steps.append(merge.bind(heads * queries, dimension, parts, statistics, output, splits, dependent=True))

    def choose_tile(self) -> tuple[int, int]:
        """The warpgroups that compute, with 64 queries each, and the keys of one step."""
        shape = self.shape
        if shape.queries <= 64:
            return 1, 128
        # At dimension 64 a softmax outlasts the products of two warpgroups. A third pays where its taller tiles waste
        # little, at the edges or on a mask's diagonal. It leaves registers for fewer keys.
        jobs_a_block = shape.batch * shape.heads * shape.queries / 192 / self.device.multiprocessors
        if shape.dimension == 64 and not shape.causal and min(shape.queries, shape.keys) >= 2048 and jobs_a_block >= 4:
            return 3, 96
        return 2, 128

    def compute(self) -> None:
        for step in self.steps:
            step()


def choose_splits(tiles: int, steps: int, blocks: int) -> int:
    """Among how many jobs to share a tile's `steps`, so that the busiest block ends soonest."""

    def cost(splits: int) -> int:
        return ceil_div(tiles * splits, blocks) * (ceil_div(steps, splits) + JOB_COST) + MERGE_COST * (splits > 1)

    return min(range(1, min(steps, blocks) + 1), key=cost)
