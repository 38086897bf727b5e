from kernel_ladder.variant import Variant, ceil_div

PADDING = 4  # floats after each row of a's transposed slice


class Host(Variant):
    def setup(self) -> None:
        rows, n, k = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        tile_m, tile_n, tile_k = (self.defines[f"TILE_{axis}"] for axis in "MNK")
        tiles = ceil_div(rows, tile_m) * ceil_div(n, tile_n)
        threads = tile_m * tile_n // (self.defines["THREAD_M"] * self.defines["THREAD_N"])
        shared = 4 * self.defines["STAGES"] * tile_k * (tile_m + PADDING + tile_n)
        kernel = self.device.kernel("gemm_any_width" if n % 4 else "gemm")
        self.product = kernel.bind(
            tiles, threads, self.input("a"), self.input("b"), self.output(), rows, n, k, shared=shared
        )

    def compute(self) -> None:
        self.product()
