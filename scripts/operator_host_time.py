"""The host's time for one call of the Hopper rungs as PyTorch operators, beside PyTorch's own. Needs a Hopper GPU."""

import sys
from collections.abc import Callable
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from typing import Any

import torch

import kernel_ladder as kl

CHAIN = 20
Operands = list[list[torch.Tensor]]
Job = tuple[Callable[..., Any], Callable[..., Any], Operands]  # ours, and PyTorch's on the same operands


def host_us(call: Callable[..., Any], operands: Operands, calls: int = 100) -> float:
    """Each call has other tensors than the last, as the layers of a model do. So few calls never fill the queue."""
    times = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = perf_counter()
        for tensors in islice(cycle(operands), calls):
            call(*tensors)
        times.append((perf_counter() - start) / calls * 1e6)
    return median(times)


def tensors(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Operands:
    return [[(torch.randn(shape) / 32).to(dtype).cuda() for shape in shapes] for _ in range(3)]


def chained(call: Callable[..., Any]) -> Callable[..., Any]:
    def model(first: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        for _ in range(CHAIN):
            first = call(first, *others)
        return first

    return torch.compile(model, fullgraph=True, dynamic=False)


def gemm() -> Job:
    return kl.operator("gemm", "hopper"), torch.matmul, tensors(torch.float16, (1, 1024, 1024), (1024, 1024))


def attention() -> Job:
    ours, theirs = kl.operator("attention", "hopper", causal=False), torch.nn.functional.scaled_dot_product_attention
    return ours, theirs, tensors(torch.bfloat16, *[(8, 12, 256, 64)] * 3)


def linear() -> Job:
    """PyTorch's is on a matrix in bf16."""
    (matrix,), *_ = tensors(torch.bfloat16, (4096, 4096))
    floats, whole = tensors(torch.bfloat16, (1, 4096), (4096, 32)), tensors(torch.uint8, (4096, 2048), (4096, 32))
    operands = [[x, weights, scales, zeros] for (x, scales), (weights, zeros) in zip(floats, whole, strict=True)]
    return kl.operator("linear", "hopper"), lambda x, *_: torch.nn.functional.linear(x, matrix), operands


def main(names: list[str]) -> None:
    for job in (gemm, attention, linear):
        if job.__name__ in names or not names:
            ours, theirs, operands = job()
            eager = f"{host_us(ours, operands):.1f} us; PyTorch's {host_us(theirs, operands):.1f} us"
            print(f"{job.__name__}, eager: {eager}", flush=True)
            compiled_us = host_us(chained(ours), operands, 10) / CHAIN
            print(f"{job.__name__}, in a compiled model: {compiled_us:.1f} us", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
