from collections.abc import Callable
from typing import Any

import torch

from ..trainer import Trainer


class Host(Trainer):
    """Without autograd or an optimiser, a step is about half as many kernels."""

    def setup(self) -> None:
        super().setup()
        self.layers = [(matrix.tensor, bias.tensor) for matrix, bias in zip(self.matrices, self.biases, strict=True)]
        self.ones = torch.ones(self.shape.batch_size, device=self.x.tensor.device)

    def compute(self) -> None:
        self.copy_start()
        self.trainer(self.x, self.y)(self.shape.samples)

    def trainer(self, x: Any, y: Any) -> Callable[[int], None]:
        @torch.inference_mode()
        def train(samples: int) -> None:
            batch = self.shape.batch_size
            for inputs, targets in zip(x.tensor[:samples].split(batch), y.tensor[:samples].split(batch), strict=True):
                self.step(inputs, targets)

        return train

    def step(self, x: Any, y: Any) -> None:
        inputs, rows = [x], len(x)
        for matrix, bias in self.layers[:-1]:
            inputs.append(torch.addmm(bias, inputs[-1], matrix).relu_())
        out = torch.addmm(self.layers[-1][1], inputs[-1], self.layers[-1][0])
        delta = (out.softmax(1) if self.softmax else out).sub_(y)
        step = -self.shape.learning_rate / rows * (1 if self.softmax else 2 / self.sizes[-1])
        ones = self.ones if rows == self.shape.batch_size else self.ones[:rows]
        for matrix, bias in reversed(self.layers):
            below = inputs.pop()
            passed_down = torch.ops.aten.threshold_backward(delta @ matrix.T, below, 0) if inputs else delta
            if rows == 1:  # Element-wise kernels are quicker than cuBLAS here.
                matrix.addcmul_(below.T, delta, value=step)
                bias.add_(delta[0], alpha=step)
            else:
                matrix.addmm_(below.T, delta, alpha=step)
                bias.addmv_(delta.T, ones, alpha=step)
            delta = passed_down
