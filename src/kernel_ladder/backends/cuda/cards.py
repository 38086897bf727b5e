"""What is known of the GPUs without starting CUDA: what NVML says of them, and their physical limits."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import pynvml

from kernel_ladder.errors import InputError

# Bits of nvmlDeviceGetCurrentClocksThrottleReasons. Being idle, or set slower by the owner, is no throttling.
THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


@cache
def inventory() -> dict[str, Any]:
    driver = _ask(pynvml.nvmlSystemGetDriverVersion)
    if driver is None:
        return {"gpus": [], "driver": None}
    names = [_ask(pynvml.nvmlDeviceGetName, gpu) or "NVIDIA GPU" for gpu in _usable_gpus()]
    return {"gpus": names, "driver": driver, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}


class Gpu(NamedTuple):
    visible: str  # the value of CUDA_VISIBLE_DEVICES that shows it alone
    name: str  # the same for every process on the machine, for its locks


def visible_gpus() -> list[Gpu]:
    """By CUDA's numbers. NVML's order is the same where all cards are of one model."""
    names = [_ask(pynvml.nvmlDeviceGetUUID, gpu) or str(place) for place, gpu in enumerate(_usable_gpus())]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(names)))))
    found = []
    for word in map(str.strip, listed.split(",") if names else ()):
        if not word.startswith(("GPU-", "MIG-")) and word not in map(str, range(len(names))):
            break  # as CUDA does
        name = names[int(word)] if word.isdigit() else next((one for one in names if one.startswith(word)), word)
        found.append(Gpu(word, name.replace("/", "-")))
    return found


def chosen_gpus(numbers: Sequence[int]) -> list[Gpu]:
    """Those of the config key `gpus`. By default all, unless their models differ, whose times would too."""
    visible = visible_gpus()
    if visible and max(numbers, default=0) >= len(visible):
        raise InputError(f"gpus names GPU {max(numbers)}, but the visible ones are numbered 0 to {len(visible) - 1}")
    if numbers and visible:
        return [visible[number] for number in dict.fromkeys(numbers)]
    return visible if len(set(inventory()["gpus"])) == 1 else visible[:1]


def least_memory_bytes() -> float:
    """Of any GPU here. Infinite where that is unknown."""
    memories = (_ask(pynvml.nvmlDeviceGetMemoryInfo, gpu) for gpu in _usable_gpus())
    return min((memory.total for memory in memories if memory), default=math.inf)


def drivers_cuda() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports."""
    number = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return (number // 1000, number % 1000 // 10) if number else None


def first_capability() -> tuple[int, int] | None:
    """That of the first GPU that may be opened."""
    gpu = _handle(None)
    return None if gpu is None else _ask(pynvml.nvmlDeviceGetCudaComputeCapability, gpu)


def gpu_conditions(pci_bus_id: str | None) -> dict[str, Any]:
    """The state of one GPU, by default the first. What the driver will not tell is left out."""
    found: dict[str, Any] = {}
    if (gpu := _handle(pci_bus_id)) is None:
        return found
    if (clock := _ask(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_SM)) is not None:
        found["clock_mhz"] = clock
    if (reasons := _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)) is not None:
        found["throttled"] = [name for bit, name in THROTTLE_REASONS.items() if reasons & bit]
    if (processes := _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu)) is not None:
        # Counted, not matched by id: in a container NVML gives the host's process ids.
        found["other_processes"] = max(0, len(processes) - 1)
    return found


def max_clock_mhz(pci_bus_id: str) -> int:
    """The highest boost clock, which on some cards is above the one that CUDA reports; 0 if unknown."""
    gpu = _handle(pci_bus_id)
    return 0 if gpu is None else int(_ask(pynvml.nvmlDeviceGetMaxClockInfo, gpu, pynvml.NVML_CLOCK_SM) or 0)


def _usable_gpus() -> list[Any]:
    """On a shared server the count includes those that this user may not open."""
    handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0))
    return [handle for handle in handles if handle is not None]


def _handle(pci_bus_id: str | None) -> Any:
    return _ask(pynvml.nvmlDeviceGetHandleByPciBusId, pci_bus_id) if pci_bus_id else next(iter(_usable_gpus()), None)


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None where there is no driver or it will not say. Under WSL2 a name can come back as bytes that are no text."""
    try:
        pynvml.nvmlInit()
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


class Rates(NamedTuple):
    """Dense FLOP a cycle on one multiprocessor, each on the fastest unit that has the type."""

    fp64: int
    fp32: int
    fp16: int
    int8: int  # or fp8, where that is faster


# Where cards of one capability differ, the fastest is listed, so that a limit is never too low.
RATES = {
    (6, 0): Rates(64, 128, 256, 128),
    (6, 1): Rates(8, 256, 256, 1024),
    (7, 0): Rates(64, 128, 1024, 512),
    (7, 2): Rates(4, 128, 1024, 2048),
    (7, 5): Rates(4, 128, 1024, 2048),
    (8, 0): Rates(128, 128, 2048, 4096),
    (8, 6): Rates(4, 256, 1024, 2048),
    (8, 7): Rates(4, 256, 2048, 4096),
    (8, 9): Rates(4, 256, 1024, 2048),
    (9, 0): Rates(256, 256, 4096, 8192),
    (10, 0): Rates(128, 256, 8192, 16384),
    (10, 1): Rates(4, 256, 8192, 16384),
    (10, 3): Rates(4, 256, 8192, 16384),
    (11, 0): Rates(4, 256, 8192, 16384),
    (12, 0): Rates(4, 256, 1024, 2048),
    (12, 1): Rates(4, 256, 1024, 2048),
}
# The fewest narrow products that can stand in for one wide product. For fp32, one of the fp16 high parts, and two
# cross terms in 8 bits at twice the rate. For fp64, an 8-bit residue for every 8 of the product's 106 bits.
FP16_PRODUCTS_IN_FP32, INT8_PRODUCTS_IN_FP64 = 2, 13


def class_rates(rates: Rates) -> dict[str, float]:
    """For each precision class, the fastest arithmetic that could keep its promise. Scaling gives fp16 any range."""
    narrow = max(rates.fp32, rates.fp16)
    return {
        "fp64": max(rates.fp64, rates.int8 / INT8_PRODUCTS_IN_FP64),
        "fp32": max(rates.fp32, rates.fp16 / FP16_PRODUCTS_IN_FP32),
        "tf32": narrow,
        "fp16": narrow,
        "bf16": narrow,
        "fp8": max(narrow, rates.int8),
        "exact": max(narrow, rates.int8),
    }


def physical_limits(
    capability: tuple[int, int],
    multiprocessors: int,
    clock_mhz: float,
    gb_s: float,
    cache_bytes: int,
    measured: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """An architecture that is not listed gets a limit on bandwidth alone. No limit is below a `measured` rate."""
    measured = measured or {}
    rates = class_rates(RATES[capability]) if capability in RATES else {}
    gflops = {
        precision: _at_least(rate * multiprocessors * clock_mhz / 1e3, measured.get(f"{precision}_gflops", 0))
        for precision, rate in rates.items()
    }
    moved = max(measured.get(name, 0) for name in ("read_gb_s", "copy_gb_s"))
    return {"gb_s": _at_least(gb_s, moved), "cache_bytes": cache_bytes, "gflops": gflops}


def _at_least(limit: float, measured: float) -> float:
    """Where a card understates itself, as Jetson Orin does its memory's clock, it is by a power of two."""
    while 0 < limit < measured:
        limit *= 2
    return limit
