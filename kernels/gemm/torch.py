# idea = "PyTorch's product in fp32, which on a GPU is cuBLAS."
# backend = "torch"
# precision = "fp32"
# rung = 110
# peer = true
# pinned = true
# parallel = true
# nominal_gflops = 30

import torch


def solve(a: torch.Tensor, b: torch.Tensor, output: torch.Tensor, n: int, k: int) -> None:
    torch.mm(a.view(-1, k), b, out=output.view(-1, n))
