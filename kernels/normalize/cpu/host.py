from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        kernel = self.device.kernel(f"normalize_{self.shape.dtype}")
        self.normalize = kernel.bind(self.input("pixels"), self.output(), self.shape.count)

    def compute(self) -> None:
        self.normalize()
