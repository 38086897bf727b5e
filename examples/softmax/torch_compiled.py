# idea = "The softmax that torch.compile generates for this shape."
# backend = "torch"
# peer = true
# jit = true
# rung = 115
import torch

WORTH_COMPILING = 1 << 20  # elements; every new shape takes seconds to compile, so smaller ones run eagerly


@torch.compile(dynamic=False, fullgraph=True)
def compiled(x):
    return torch.softmax(x, dim=-1)


def solve(x):
    return compiled(x) if x.numel() >= WORTH_COMPILING else torch.softmax(x, dim=-1)
