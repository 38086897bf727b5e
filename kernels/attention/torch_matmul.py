# With few queries this is several times as fast as SDPA in fp32, which gives each head only one block.
#
# idea = "PyTorch's batched product, softmax and product, with the scores in global memory."
# backend = "torch"
# precision = "fp32"
# rung = 111
# peer = true
# pinned = true
# parallel = true
# nominal_gflops = 1

from functools import cache

import torch

from kernel_ladder.variant import Unsupported

MOST_SCORES = 1 << 31


def solve(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    batch, heads, queries, dimension = q.shape
    if batch * heads * queries * k.shape[2] > MOST_SCORES:
        raise Unsupported("its scores would take over 8 GiB, and their softmax as much again")
    k, v = k.flatten(0, 1), v.flatten(0, 1)
    rows = q.view(len(k), -1, dimension)  # Heads that share their keys are one taller head.
    is_masked = causal and queries > 1
    bias = mask(rows.shape[1] // queries, queries, k.shape[1], q.device) if is_masked else q.new_empty(())
    scores = torch.baddbmm(bias, rows, k.mT, beta=is_masked, alpha=dimension**-0.5)
    return torch.bmm(scores.softmax(-1), v).view(q.shape)


@cache
def mask(group: int, queries: int, keys: int, device: torch.device) -> torch.Tensor:
    return torch.full((queries, keys), -torch.inf, device=device).triu(keys - queries + 1).repeat(group, 1)
