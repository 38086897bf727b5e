"""What the driver says of its GPUs through NVML, which does not start CUDA."""

import os
from contextlib import suppress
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
    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return {
            "gpus": [pynvml.nvmlDeviceGetName(handle) for handle in handles],
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
        }
    except pynvml.NVMLError:
        return {"gpus": [], "driver": None}


def conditions(pci_bus_id: str | None) -> dict[str, Any]:
    """The state of one GPU, by default the first. What the driver will not tell is left out."""
    found: dict[str, Any] = {}
    with suppress(pynvml.NVMLError):
        gpu = _handle(pci_bus_id)
        found["clock_mhz"] = pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
        found["throttled"] = [name for bit, name in THROTTLE_REASONS.items() if reasons & bit]
        # Counted, not matched by id: in a container NVML gives the host's process ids.
        found["other_processes"] = max(0, len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) - 1)
    return found


def max_clock_mhz(pci_bus_id: str) -> int:
    """The highest boost clock, which on some cards is above the one that CUDA reports; 0 if unknown."""
    with suppress(pynvml.NVMLError):
        return int(pynvml.nvmlDeviceGetMaxClockInfo(_handle(pci_bus_id), pynvml.NVML_CLOCK_SM))
    return 0


def _handle(pci_bus_id: str | None) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id) if pci_bus_id else pynvml.nvmlDeviceGetHandleByIndex(0)
