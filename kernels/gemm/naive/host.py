from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    """Launches `gemm` with a block of THREADS threads for each TILE_M × TILE_N tile of the output."""

    def setup(self) -> None:
        # Every matrix of the batch meets the same b, so the batch is one tall matrix.
        rows, n, k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        a, b, c = self.input("a"), self.input("b"), self.output()
        tiles = ceil_div(rows, self.defines["TILE_M"]) * ceil_div(n, self.defines["TILE_N"])
        self.product = self.device.kernel("gemm").bind(tiles, self.defines["THREADS"], a, b, c, rows, n, k)

    def compute(self) -> None:
        self.product()
