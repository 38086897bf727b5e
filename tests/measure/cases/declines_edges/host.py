from kernel_ladder.variant import Unsupported, Variant


class Host(Variant):
    def setup(self) -> None:
        if self.shape.n % 16:
            raise Unsupported("n must be a multiple of 16")
        sizes = self.shape.batch * self.shape.m, self.shape.n, self.shape.k
        self.product = self.device.kernel("gemm").bind(self.input("a"), self.input("b"), self.output(), *sizes)

    def compute(self) -> None:
        self.product()
