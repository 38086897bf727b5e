"""The normalize kernel as the PyTorch operator `kernel_ladder::normalize`. This is public: see docs/toolchains.md."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from kernel_ladder.backends.cuda.compiler import compile_variant, nvcc_version
from kernel_ladder.backends.toolchain import require_package
from kernel_ladder.errors import Unsupported
from kernel_ladder.paths import KERNELS
from kernel_ladder.spec.host import ceil_div
from kernel_ladder.spec.variants import read_variant

__all__ = ["normalize"]

_KERNEL_NAMES = {torch.uint8: b"normalize_uint8", torch.float32: b"normalize_float32"}
_PARAMETER_TYPES = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


@torch.library.custom_op("kernel_ladder::normalize", mutates_args=())
def normalize(pixels: torch.Tensor) -> torch.Tensor:
    """clamp(2 * pixels / 255 - 1, -1, 1) as float32, for a contiguous CUDA tensor of uint8 or float32."""
    output = _checked_output(pixels)
    count, gpu = pixels.numel(), pixels.device.index
    if count:
        # A slice may start where no vector does. It gets the kernel that reads a pixel at a time, and still no copy.
        aligned = pixels.data_ptr() % (4 * pixels.element_size()) == 0
        with _context(gpu):
            kernel, threads, pixels_per_block = _load(gpu, "vectorized" if aligned else "naive", pixels.dtype)
            grid, block = (ceil_div(count, pixels_per_block), 1, 1), (threads, 1, 1)
            arguments = (pixels.data_ptr(), output.data_ptr(), count), _PARAMETER_TYPES
            _call("cuLaunchKernel", kernel, *grid, *block, 0, torch.cuda.current_stream(gpu).cuda_stream, arguments, 0)
    return output


def _checked_output(pixels: torch.Tensor) -> torch.Tensor:
    if pixels.dtype not in _KERNEL_NAMES:
        raise TypeError(f"normalize takes uint8 or float32 pixels, not {pixels.dtype}")
    if pixels.layout != torch.strided or not pixels.is_contiguous():
        raise ValueError("normalize takes a dense, contiguous tensor and makes no copy; call .contiguous() first")
    if pixels.device.type != "cuda":
        raise ValueError(f"normalize takes a CUDA tensor, but this one is on {pixels.device}; call .cuda() first")
    return pixels.new_empty(pixels.shape, dtype=torch.float32)


normalize.register_fake(_checked_output)  # what torch.compile traces


def _call(name: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    status, *values = getattr(driver, name)(*arguments)
    if int(status) != 0:
        raise RuntimeError(f"{name} failed: {status!r}")
    return values[0] if values else None


@cache
def _primary_context(gpu: int) -> Any:
    require_package("cuda", "cuda-bindings", "cuda")
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", gpu))


@contextmanager
def _context(gpu: int) -> Iterator[None]:
    """PyTorch's own context, which need not be current in this thread or for this GPU."""
    _call("cuCtxPushCurrent", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent")


@cache
def _load(gpu: int, rung: str, dtype: torch.dtype) -> tuple[Any, int, int]:
    """A rung's kernel, its threads a block and its pixels a block."""
    if nvcc_version() is None:
        raise Unsupported("nvcc was not found; install the CUDA toolkit and put its bin folder on PATH")
    spec = read_variant(KERNELS / "normalize" / rung)
    cache_dir = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-ladder"
    cubin = compile_variant(spec, torch.cuda.get_device_capability(gpu), str(cache_dir))
    kernel = _call("cuModuleGetFunction", _call("cuModuleLoadData", cubin.read_bytes()), _KERNEL_NAMES[dtype])
    return kernel, spec.defines["THREADS"], spec.defines["THREADS"] * spec.defines["PIXELS_PER_THREAD"]
