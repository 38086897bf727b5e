"""cuDNN and cuBLAS through PyTorch, channels last, in the precision that variant.toml declares."""

from typing import Any

import torch
from torch.nn.functional import avg_pool2d, conv2d

from kernel_ladder.variant import Variant
from kernels.cnn.layers import INPUTS


def hidden_layer(images: Any, conv1: Any, conv2: Any, fc1: Any) -> Any:
    """Images and filters are stored with their channels last; the permutations only rename axes."""
    maps = images.unsqueeze(3).permute(0, 3, 1, 2)
    for filters in (conv1, conv2):
        maps = avg_pool2d(conv2d(maps, filters.permute(0, 3, 1, 2)).relu_(), 2)
    return (maps.permute(0, 2, 3, 1).flatten(1) @ fc1).relu_()


class Host(Variant):
    def setup(self) -> None:
        dtype = "float16" if self.device.spec.precision == "fp16" else "float32"
        self.operands, self.conversions = [], []
        for name in INPUTS:
            given = operand = self.input(name).tensor
            if name.startswith("conv"):
                given = given.permute(3, 0, 1, 2)
            if name.startswith("conv") or dtype == "float16":
                operand = self.prepared(f"{name}_ready", given.shape, dtype).tensor
                self.conversions.append((operand, given))
            self.operands.append(operand)
        self.logits = self.output(dtype=dtype).tensor
        self.network = hidden_layer

    def prepare(self) -> None:
        for operand, given in self.conversions:
            operand.copy_(given)

    def infer(self) -> None:
        torch.matmul(self.network(*self.operands[:-1]), self.operands[-1], out=self.logits)

    def compute(self) -> None:
        self.infer()
