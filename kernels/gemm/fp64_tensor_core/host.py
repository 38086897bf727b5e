from collections.abc import Callable

from kernel_ladder.variant import ceil_div

from ..repack import RepackingHost

WARP_N, SWIZZLE = 32, 128
ALIGNED = (1, 4)  # TMA needs rows of whole 16 bytes.


class Host(RepackingHost):
    def bind_product(self) -> Callable[[], None]:
        tile_m, tile_n, tile_k = (self.defines[f"TILE_{axis}"] for axis in "MNK")
        a = self.device.tensor_map(self.operand("a", "float32", ALIGNED), (tile_m, tile_k), SWIZZLE)
        b = self.device.tensor_map(self.operand("b", "float32", ALIGNED), (tile_k, WARP_N), SWIZZLE)
        m, n, k = self.rows, self.shape.n, self.shape.k
        tiles, warps = ceil_div(m, tile_m) * ceil_div(n, tile_n), tile_m // self.defines["WARP_M"] * tile_n // WARP_N
        shared = self.defines["STAGES"] * (4 * tile_k * (tile_m + tile_n) + 16)  # a k-tile and two barriers a stage
        return self.device.kernel("gemm").bind(tiles, 32 * warps, a, b, self.output(), m, n, k, shared=shared)
