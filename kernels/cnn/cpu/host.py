from kernel_ladder.variant import Variant
from kernels.cnn.layers import INPUTS


class Host(Variant):
    def setup(self) -> None:
        self.infer = self.device.kernel("infer").bind(*map(self.input, INPUTS), self.output(), self.shape.count)

    def compute(self) -> None:
        self.infer()
