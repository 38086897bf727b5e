"""Train a small compiled transformer with kernel-ladder's attention, forward and backward, and again with PyTorch's."""

import argparse
from pathlib import Path

import torch
from torch import nn

import kernel_ladder as kl

TOKENS, LENGTH, BATCH, HEADS, DIMENSION = 32, 64, 8, 2, 64
WIDTH = HEADS * DIMENSION
LAG = 3  # The task is to name the token from this many places back, which only attention can see.
TYPES = {"cpu": torch.float32, "naive": torch.float32, "tensor_core": torch.float16, "hopper": torch.bfloat16}


class Model(nn.Module):
    def __init__(self, attention, dtype):
        super().__init__()
        self.attention, self.dtype = attention, dtype
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH - TOKENS))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens):
        x = torch.cat([tokens, self.places.expand(BATCH, -1, -1)], dim=2)
        qkv = self.qkv(x).to(self.dtype).view(BATCH, LENGTH, 3, HEADS, DIMENSION).permute(2, 0, 3, 1, 4)
        q, k, v = qkv.contiguous()
        return self.out(self.attention(q, k, v).transpose(1, 2).flatten(2).float())


def sdpa(q, k, v):
    return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def losses(attention, rung, steps, is_compiled=True):
    """Every run starts from the same weights, and sees the same tokens."""
    torch.manual_seed(0)
    device = "cpu" if rung == "cpu" else "cuda"
    model = torch.compile(Model(attention, TYPES[rung]).to(device), fullgraph=True, disable=not is_compiled)
    optimizer, found = torch.optim.Adam(model.parameters(), lr=0.01), []
    for tokens in torch.randint(TOKENS, (steps, BATCH, LENGTH)).to(device):
        logits = model(nn.functional.one_hot(tokens, TOKENS) * 4.0)
        loss = nn.functional.cross_entropy(logits[:, LAG:].flatten(0, 1), tokens[:, :-LAG].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def main():
    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    best = {None: "cpu", (9, 0): "hopper"}.get(capability, "tensor_core")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rung", choices=TYPES, default=best)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()

    # The CPU rungs give no log-sum-exp, so there the forward pass is a file of our own.
    forward = Path(__file__).with_name("attention_with_lse.c") if options.rung == "cpu" else options.rung
    attention = kl.operator("attention", forward, backward=options.rung, causal=True)
    runs = [losses(one, options.rung, options.steps) for one in (attention, sdpa)]
    for step in range(0, options.steps, 5):
        print(f"step {step:3}: loss {runs[0][step]:.4f} with {options.rung}, {runs[1][step]:.4f} with SDPA")


if __name__ == "__main__":
    main()
