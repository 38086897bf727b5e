import torch

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.a, self.b = self.input("a").tensor.view(-1, self.shape.k), self.input("b").tensor
        self.c = self.output().tensor.view(-1, self.shape.n)

    def compute(self) -> None:
        torch.mm(self.a, self.b, out=self.c)
