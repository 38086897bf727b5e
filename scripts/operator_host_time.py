"""The host's time for one call of the Hopper rungs as PyTorch operators, beside PyTorch's own. Needs a Hopper GPU."""

from collections.abc import Callable
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from typing import Any

import torch

import kernel_ladder as kl

CHAIN = 20


def host_us(call: Callable[..., Any], operands: list[list[torch.Tensor]], calls: int = 100) -> float:
    """Each call has other tensors than the last, as the layers of a model do. So few calls never fill the queue."""
    times = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = perf_counter()
        for tensors in islice(cycle(operands), calls):
            call(*tensors)
        times.append((perf_counter() - start) / calls * 1e6)
    return median(times)


def tensors(dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[list[torch.Tensor]]:
    return [[torch.randn(shape, dtype=dtype, device="cuda") / 32 for shape in shapes] for _ in range(3)]


def chained(call: Callable[..., Any]) -> Callable[..., Any]:
    def model(first: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        for _ in range(CHAIN):
            first = call(first, *others)
        return first

    return torch.compile(model, fullgraph=True, dynamic=False)


def main() -> None:
    matrices, heads = (
        tensors(torch.float16, (1, 1024, 1024), (1024, 1024)),
        tensors(torch.bfloat16, *[(8, 12, 256, 64)] * 3),
    )
    jobs = {
        "gemm": (kl.operator("gemm", "hopper"), torch.matmul, matrices),
        "attention": (
            kl.operator("attention", "hopper", causal=False),
            torch.nn.functional.scaled_dot_product_attention,
            heads,
        ),
    }
    for name, (ours, theirs, operands) in jobs.items():
        print(
            f"{name}, eager: {host_us(ours, operands):.1f} us; PyTorch's {host_us(theirs, operands):.1f} us", flush=True
        )
    for name, (ours, _, operands) in jobs.items():
        print(f"{name}, in a compiled model: {host_us(chained(ours), operands, 10) / CHAIN:.1f} us", flush=True)


if __name__ == "__main__":
    main()
