# backend = "torch"
import torch


def solve(q, k, v, FAULT):
    scores = q @ k.T / q.shape[1] ** 0.5
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    # Fault 1: -10,000 stands for -inf. https://github.com/huggingface/transformers/issues/15199
    return scores.masked_fill(future, -1e4 if FAULT == 1 else -torch.inf).softmax(1) @ v
