from kernel_ladder.variant import Variant, ceil_div

WARPS = 8


class Host(Variant):
    def setup(self) -> None:
        m, n, k, kernel = self.shape.m, self.shape.n, self.shape.k, self.device.kernel
        x, *packed = map(self.input, ("x", "weights", "scales", "zeros"))
        w = self.scratch("w", (n, k), "bfloat16")
        self.unpack = kernel("unpack").bind(ceil_div(n * k // 2, 32 * WARPS), 32 * WARPS, *packed, w, n, k)
        self.multiply = kernel("multiply").bind(ceil_div(m * n, WARPS), (32, WARPS), x, w, self.output(), m, n, k)

    def compute(self) -> None:
        self.unpack()
        self.multiply()
