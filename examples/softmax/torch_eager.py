# idea = "PyTorch's own softmax."
# backend = "torch"
# peer = true
# rung = 110
import torch


def solve(x):
    return torch.softmax(x, dim=-1)
