from collections.abc import Callable
from typing import Any

from kernel_ladder.variant import Variant, ceil_div


class Host(Variant):
    """Launches `gemm` with a block of THREADS threads for each TILE_M × TILE_N tile of the output."""

    def setup(self) -> None:
        # Every matrix of the batch meets the same b, so the batch is one tall matrix.
        self.rows = self.shape.batch * self.shape.m
        self.a, self.b, self.c = self.input("a"), self.input("b"), self.output()
        self.product = self.bind_rows(self.a, self.c, self.rows)

    def bind_rows(self, a: Any, c: Any, rows: int) -> Callable[[], None]:
        n, k = self.shape.n, self.shape.k
        tiles = ceil_div(rows, self.defines["TILE_M"]) * ceil_div(n, self.defines["TILE_N"])
        return self.device.kernel("gemm").bind(tiles, self.defines["THREADS"], a, self.b, c, rows, n, k)

    def compute(self) -> None:
        self.product()
