"""An NVIDIA GPU's physical limits for programs that reach it without PyCUDA. Asks the driver, and opens no context."""

import ctypes
from typing import Any

from kernel_ladder.backends.cuda import nvml
from kernel_ladder.backends.cuda.limits import physical_limits

# Values of CUdevice_attribute.
CLOCK_KHZ, MULTIPROCESSORS, MEMORY_CLOCK_KHZ, BUS_BITS, CACHE_BYTES, MAJOR, MINOR = 13, 16, 36, 37, 38, 75, 76
TEXT_BYTES = 256


def find_gpu(name: str) -> tuple[str | None, dict[str, Any] | None]:
    """The PCI address and the limits of the first GPU with this name, if the CUDA driver lists one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None, None
    driver.cuInit(0)  # If it fails, no device is listed below.

    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *arguments)
        return value.value

    def text(function: Any, gpu: int) -> str:
        value = ctypes.create_string_buffer(TEXT_BYTES)
        function(value, TEXT_BYTES, gpu)
        return value.value.decode()

    gpus = [number(driver.cuDeviceGet, index) for index in range(number(driver.cuDeviceGetCount))]
    gpu = next((gpu for gpu in gpus if text(driver.cuDeviceGetName, gpu) == name), None)
    if gpu is None:
        return None, None

    def attribute(which: int) -> int:
        return number(driver.cuDeviceGetAttribute, which, gpu)

    address = text(driver.cuDeviceGetPCIBusId, gpu)
    return address, physical_limits(
        (attribute(MAJOR), attribute(MINOR)),
        attribute(MULTIPROCESSORS),
        max(attribute(CLOCK_KHZ) / 1e3, nvml.max_clock_mhz(address)),
        2 * attribute(MEMORY_CLOCK_KHZ) * attribute(BUS_BITS) / 8e6,
        attribute(CACHE_BYTES),
    )
