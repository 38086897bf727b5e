"""What the driver says of its GPUs through NVML, which does not start CUDA."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml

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


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver supports."""
    number = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return (number // 1000, number % 1000 // 10) if number else None


def capability() -> tuple[int, int] | None:
    """That of the first GPU that may be opened."""
    gpu = _handle(None)
    return None if gpu is None else _ask(pynvml.nvmlDeviceGetCudaComputeCapability, gpu)


def conditions(pci_bus_id: str | None) -> dict[str, Any]:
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
