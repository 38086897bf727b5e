from kernel_ladder.variant import ceil_div, round_up

from ..pad import PaddingHost

SMALL = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 64, "WARP_M": 32, "WARP_N": 32, "STAGES": 4}
LEAST_SPLIT_DEPTH = 512  # A shallower split of k saves less than adding it up costs.


class Host(PaddingHost):
    def count_tiles(self, defines: dict[str, int]) -> int:
        m, n, _ = self.sizes
        return ceil_div(m, defines["TILE_M"]) * ceil_div(n, defines["TILE_N"])

    def bind(self) -> None:
        (m, n, k), sms = self.sizes, self.device.multiprocessors
        # Large tiles read half as much for each MMA, but only pay if they are full and keep the GPU busy.
        most_splits = max(k // LEAST_SPLIT_DEPTH, 1)
        if min(m, n) <= SMALL["TILE_M"] or self.count_tiles(dict(self.defines)) * most_splits < 1.5 * sms:
            self.chosen = SMALL
        defines = {**self.defines, **self.chosen}
        tile_m, tile_n, tile_k = (defines[f"TILE_{axis}"] for axis in "MNK")
        tiles = self.count_tiles(defines)
        split_depth = round_up(ceil_div(k, min(max(2 * sms // tiles, 1), most_splits)), tile_k)
        splits = ceil_div(k, split_depth)

        a, b, c = self.operands("float16")
        a, b = self.aligned(a, b)
        partials = self.partials(splits, c)
        threads = 32 * (tile_m // defines["WARP_M"]) * (tile_n // defines["WARP_N"])
        arguments = a, b, c, partials if splits > 1 else None, m, n, k, a.shape[1], b.shape[1], split_depth
        shared = defines["STAGES"] * 2 * tile_k * (tile_m + tile_n)
        self.launches.append(self.kernel("gemm").bind((tiles, splits), threads, *arguments, shared=shared))
        self.add_partials(splits, partials, c)
