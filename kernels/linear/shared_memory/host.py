from kernel_ladder.variant import Variant, ceil_div

THREADS, COLUMNS = 256, 16  # of a block


class Host(Variant):
    def setup(self) -> None:
        m, n, k = self.shape.m, self.shape.n, self.shape.k
        rows = 1 if m == 1 else 4 if m <= 8 else 16
        arrays = *map(self.input, ("x", "weights", "scales", "zeros")), self.output()
        kernel = self.device.kernel("linear", defines={"ROWS": rows})
        self.multiply = kernel.bind((ceil_div(m, rows), ceil_div(n, COLUMNS)), THREADS, *arrays, m, n, k)

    def compute(self) -> None:
        self.multiply()
