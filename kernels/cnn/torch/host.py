"""cuDNN and cuBLAS through PyTorch, channels last, in the precision that variant.toml declares."""

from typing import Any

import torch
from torch.nn.functional import avg_pool2d, conv2d

from kernel_ladder.variant import Variant

from ..layers import HIDDEN, INPUTS


def convolutions(images: Any, conv1: Any, conv2: Any) -> Any:
    """Images and filters are stored with their channels last; the permutations only rename axes."""
    maps = images.unsqueeze(3).permute(0, 3, 1, 2)
    for filters in (conv1, conv2):
        maps = avg_pool2d(conv2d(maps, filters.permute(0, 3, 1, 2)).relu_(), 2)
    return maps.permute(0, 2, 3, 1).flatten(1)


class Host(Variant):
    def setup(self) -> None:
        dtype = "float16" if self.device.spec.precision == "fp16" else "float32"
        self.images, conv1, conv2, self.fc1, self.fc2 = (self.input(name, dtype=dtype).tensor for name in INPUTS)
        self.given_filters = conv1.permute(3, 0, 1, 2), conv2.permute(3, 0, 1, 2)
        self.filters = [
            self.prepared(f"conv{number}_by_filter", given.shape, dtype).tensor
            for number, given in enumerate(self.given_filters, 1)
        ]
        self.no_bias = self.prepared("no_bias", (HIDDEN,), dtype).tensor
        self.logits = self.output(dtype=dtype).tensor
        self.convolutions = convolutions

    def prepare_constants(self) -> None:
        for filters, given in zip(self.filters, self.given_filters, strict=True):
            filters.copy_(given)

    def infer(self, images: Any, logits: Any) -> None:
        features = self.convolutions(images, *self.filters)
        hidden = torch._addmm_activation(self.no_bias, features, self.fc1)  # cuBLAS applies the ReLU itself.
        torch.matmul(hidden, self.fc2, out=logits)

    def compute(self) -> None:
        self.infer(self.images, self.logits)
