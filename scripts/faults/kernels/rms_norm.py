# backend = "torch"
import torch


def solve(x, FAULT):
    # Fault 1: the squares overflow float16. https://github.com/pytorch/pytorch/pull/133085
    wide = x if FAULT == 1 else x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(1, keepdim=True) + 1e-6)).half()
