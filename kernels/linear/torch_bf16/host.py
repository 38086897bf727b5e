import torch

from kernel_ladder.variant import Variant


class Host(Variant):
    def setup(self) -> None:
        self.x, self.result = self.input("x").tensor, self.output().tensor
        self.packed = [self.input(name).tensor for name in ("weights", "scales", "zeros")]
        self.matrix = self.prepared("matrix", (self.shape.n, self.shape.k), "bfloat16").tensor

    def prepare_constants(self) -> None:
        weights, scales, zeros = self.packed
        self.matrix[:, 0::2], self.matrix[:, 1::2] = weights & 15, weights >> 4
        self.matrix.view(*scales.shape, -1).sub_(zeros[..., None]).mul_(scales[..., None])

    def compute(self) -> None:
        torch.mm(self.x, self.matrix.T, out=self.result)
