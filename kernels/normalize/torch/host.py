import torch

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.pixels, self.values = self.input("pixels").tensor, self.output().tensor

    def compute(self) -> None:
        torch.mul(self.pixels, 2 / 255, out=self.values).sub_(1).clamp_(-1, 1)
