"""A GPU's measured ceilings: copies, and arithmetic where nvcc can build ceilings.cu."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.backends.cuda.instruments import THREADS, Instruments
from kernel_ladder.backends.cuda.memory import allocate, pinned_bytes

ROUNDS = 256
TRANSFER_BYTES = 32 << 20


def copy_rates(clock: Instruments) -> dict[str, float]:
    size, stream = max(2 * clock.eviction_bytes, TRANSFER_BYTES), clock.stream
    source, target, pinned = allocate(size), allocate(size), pinned_bytes(TRANSFER_BYTES)
    host = pinned.ctypes.data
    copies = {
        "copy_gb_s": (2 * size, lambda: bindings.cuMemcpyDtoDAsync(target, source, size, stream)),
        "upload_gb_s": (pinned.size, lambda: bindings.cuMemcpyHtoDAsync(target, host, pinned.size, stream)),
        "download_gb_s": (pinned.size, lambda: bindings.cuMemcpyDtoHAsync(host, target, pinned.size, stream)),
    }
    rates = {name: _per_second(clock, amount, copy) for name, (amount, copy) in copies.items()}
    for address in (source, target):
        checked(bindings.cuMemFree(address))
    return rates


def arithmetic_rates(clock: Instruments, built: Path, has_tensor_cores: bool) -> dict[str, float]:
    module, sink = checked(bindings.cuModuleLoadData(built.read_bytes())), allocate(4)

    def rate(precision: str, flops_a_round: int) -> float:
        types = ctypes.c_uint64, ctypes.c_float, ctypes.c_int
        launch = clock.launcher(module, f"{precision}_rate", types, clock.blocks, THREADS)
        return _per_second(clock, ROUNDS * flops_a_round, lambda: launch(sink, 0.5, ROUNDS))

    threads = clock.blocks * THREADS
    rates = {"fp32_gflops": rate("fp32", threads * 256 * 2)}
    if has_tensor_cores:
        rates["fp16_gflops"] = rate("fp16", threads // 32 * 8 * 2 * 16**3)
    checked(bindings.cuMemFree(sink))
    return rates


def _per_second(clock: Instruments, amount: float, work: Callable[[], Any]) -> float:
    """In thousands of millions."""
    return amount / min(clock.time(lambda: checked(work() or (0,)), hold=True) for _ in range(4)) / 1e6
