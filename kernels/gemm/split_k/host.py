from kernel_ladder.variant import Unsupported, Variant, ceil_div, round_up

MAX_ROWS = 64  # Each row reads all of b for itself.
BLOCKS_PER_SM = 4


class Host(Variant):
    def setup(self) -> None:
        rows, n, k, threads = self.shape.batch * self.shape.m, self.shape.n, self.shape.k, self.defines["THREADS"]
        if rows > MAX_ROWS or n > threads:
            raise Unsupported(f"built for outputs of up to {MAX_ROWS} × {threads}; the tiled rungs take larger ones")
        wanted = ceil_div(BLOCKS_PER_SM * self.device.multiprocessors, rows)
        depth = round_up(ceil_div(k, wanted), threads // n * self.defines["AT_ONCE"])
        splits = ceil_div(k, depth)
        partials = self.scratch("partials", (rows, splits, n))
        operands = self.input("a"), self.input("b")
        self.multiply = self.device.kernel("multiply_splits").bind(
            (splits, rows), threads, *operands, partials, n, k, depth
        )
        self.add = self.device.kernel("add_splits").bind(rows, threads, partials, self.output(), n, splits)

    def compute(self) -> None:
        self.multiply()
        self.add()
