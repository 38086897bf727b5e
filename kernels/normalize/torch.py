# idea = "Three eager PyTorch operations, each a pass through memory: on the GPU, where there is one."
# backend = "torch"
# precision = "fp32"
# rung = 110
# peer = true
# pinned = true
# parallel = true
# nominal_gflops = 0.3

import torch


def solve(pixels: torch.Tensor, output: torch.Tensor) -> None:
    torch.mul(pixels, 2 / 255, out=output).sub_(1).clamp_(-1, 1)
