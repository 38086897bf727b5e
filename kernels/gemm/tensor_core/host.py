from collections.abc import Callable

from kernel_ladder.variant import ceil_div

from ..repack import RepackingHost


class Host(RepackingHost):
    def bind_product(self) -> Callable[[], None]:
        tile_m, tile_n, tile_k = (self.defines[f"TILE_{axis}"] for axis in "MNK")
        a = self.operand("a", "float16", (tile_m, tile_k))
        b = self.operand("b", "float16", (tile_n, tile_k), transposed=True)
        c = self.output(dtype="float16")
        m, n, k = self.rows, self.shape.n, a.shape[1]
        tiles = ceil_div(m, tile_m) * ceil_div(n, tile_n)
        return self.device.kernel("gemm").bind(tiles, self.defines["THREADS"], a, b, c, m, n, k)
