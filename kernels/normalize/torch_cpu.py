# idea = "Three eager PyTorch operations on all CPU cores."
# backend = "torch_cpu"
# precision = "fp32"
# rung = 105
# peer = true
# parallel = true
# nominal_gflops = 0.3

import torch


def solve(pixels: torch.Tensor, output: torch.Tensor) -> None:
    torch.mul(pixels, 2 / 255, out=output).sub_(1).clamp_(-1, 1)
