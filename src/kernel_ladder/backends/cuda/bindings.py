"""The driver's API through cuda-bindings, which needs no toolkit. Only workers import it."""

from typing import Any

from cuda.bindings import driver as bindings

from kernel_ladder.backends.cuda.extras import install_command
from kernel_ladder.backends.cuda.target import Version, dotted
from kernel_ladder.errors import Unsupported, VariantError

__all__ = ["bindings", "checked", "driver_version", "open_context"]

# CUresult: illegal address; and stack, instruction, alignment, address space, program counter and launch faults.
KERNEL_FAULTS = (700, *range(714, 720))


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    status, *values = result
    if status == 0:
        return values[0] if values else None
    said = (bindings.cuGetErrorString(status)[1] or b"an unknown error").decode()
    if status in KERNEL_FAULTS:
        raise VariantError(f"a kernel failed: {said}; `kernel-ladder profile` finds the line with compute-sanitizer")
    raise VariantError(f"the CUDA driver refused a call: {said} ({status.name})")


def driver_version() -> Version:
    """The newest CUDA that the driver supports."""
    major, rest = divmod(int(checked(bindings.cuDriverGetVersion())), 1000)
    return major, rest // 10


def open_context() -> Any:
    """The first visible GPU. Its primary context, which PyCUDA, PyTorch, CuPy and JAX share, becomes current."""
    try:
        checked(bindings.cuInit(0))
        gpu = checked(bindings.cuDeviceGet(0))
        checked(bindings.cuCtxSetCurrent(checked(bindings.cuDevicePrimaryCtxRetain(gpu))))
    except (VariantError, RuntimeError) as error:  # The second is for a driver's library that does not load.
        raise Unsupported(f"CUDA cannot use a GPU ({error}); check the driver and CUDA_VISIBLE_DEVICES") from None
    if driver_version()[0] < bindings.CUDA_VERSION // 1000:
        raise Unsupported(
            f"cuda-bindings is for CUDA {bindings.CUDA_VERSION // 1000}, and the driver for "
            f"{dotted(driver_version())}; {install_command('gpu')}"
        )
    return gpu
