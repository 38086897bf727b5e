import numpy as np

from kernel_ladder.variant import ceil_div
from kernels.gemm.narrow import NarrowingHost


class Host(NarrowingHost):
    def setup(self) -> None:
        tile_m, tile_n, n = self.defines["TILE_M"], self.defines["TILE_N"], self.shape.n
        self.setup_operands(self.defines["TILE_K"], tile_m, tile_n)
        tiles = ceil_div(self.rows, tile_m) * ceil_div(n, tile_n)
        self.product = self.device.kernel("gemm").bind(
            tiles, self.defines["THREADS"], self.a, self.b, self.output(dtype=np.float16), self.rows, n, self.pitch
        )

    def compute(self) -> None:
        self.product()
