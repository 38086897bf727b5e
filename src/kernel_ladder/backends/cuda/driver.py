"""The one place that imports PyCUDA and the driver's bindings. Only workers import it."""

from typing import Any

from kernel_ladder.errors import Unsupported, VariantError

try:
    import pycuda.driver as cuda
    from cuda.bindings import driver as bindings
except ImportError as error:
    raise Unsupported(f"PyCUDA does not load ({error}); reinstall it with: pip install '.[cuda]'") from None

__all__ = ["bindings", "checked", "cuda", "open_gpu"]


def open_gpu() -> tuple[Any, Any]:
    """The first visible GPU and its primary context, which PyTorch and cuda-bindings share."""
    try:
        cuda.init()
        gpu = cuda.Device(0)
        context = gpu.retain_primary_context()
        context.push()
    except cuda.Error as error:
        raise Unsupported(f"CUDA cannot use a GPU ({error}); check the driver and CUDA_VISIBLE_DEVICES") from None
    return gpu, context


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    status, *values = result
    if int(status) != 0:
        raise VariantError(f"the CUDA driver refused a call: {status!r}")
    return values[0] if values else None
