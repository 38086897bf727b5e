"""The ready-made operator `kernel_ladder::normalize`, which takes any shape and either type of pixel."""

from functools import cache, lru_cache

import torch

from kernel_ladder.operators.dispatch import Gradient, register
from kernel_ladder.operators.plans import Plan, Planner, operator_config, require_dense
from kernel_ladder.paths import KERNELS
from kernel_ladder.variant.finding import read_variant


def _run(pixels: torch.Tensor) -> torch.Tensor:
    """clamp(2 * pixels / 255 - 1, -1, 1) as float32, for a contiguous CUDA tensor of uint8 or float32."""
    output = _checked_output(pixels)
    if pixels.numel():
        # A slice may not be aligned for vector loads. It gets the kernel that reads a pixel at a time, and no copy.
        rung = "naive" if pixels.data_ptr() % (4 * pixels.element_size()) else "vectorized"
        _plan(rung, pixels.device, pixels.dtype, pixels.numel()).run([pixels], [pixels.data_ptr(), output.data_ptr()])
    return output


def _checked_output(pixels: torch.Tensor) -> torch.Tensor:
    if pixels.dtype not in (torch.uint8, torch.float32):
        raise TypeError(f"normalize takes uint8 or float32 pixels, not {pixels.dtype}")
    require_dense("normalize", pixels, "cuda")
    return pixels.new_empty(pixels.shape, dtype=torch.float32)


normalize = register("normalize", ["pixels"], 1, _run, _checked_output, Gradient("normalize"))


@cache
def _planner(rung: str) -> Planner:
    return Planner(read_variant(KERNELS / "normalize" / rung), operator_config())


@lru_cache(1024)
def _plan(rung: str, device: torch.device, dtype: torch.dtype, count: int) -> Plan:
    name = str(dtype).removeprefix("torch.")
    inputs, outputs = {"pixels": ((count,), name)}, {"output": ((count,), "float32")}
    return _planner(rung).plan(device, {"count": count, "dtype": name}, inputs, outputs, {})
