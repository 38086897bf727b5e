import torch

from kernel_ladder.variant import Variant

WORTH_COMPILING = 1 << 16  # pixels; every new size takes seconds to compile, so smaller ones run eagerly


def normalize_into(values: torch.Tensor, pixels: torch.Tensor) -> None:
    values.copy_((pixels * (2 / 255) - 1).clamp(-1, 1))


class Host(Variant):
    def setup(self) -> None:
        self.pixels, self.values = self.input("pixels").tensor, self.output().tensor
        large = self.shape.count >= WORTH_COMPILING
        self.normalize = torch.compile(normalize_into, dynamic=False, fullgraph=True) if large else normalize_into
        self.compute()  # The first call compiles.

    def compute(self) -> None:
        self.normalize(self.values, self.pixels)
