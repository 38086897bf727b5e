"""PyTorch on the GPU. It gets the CUDA back end's buffers and clock, so both sides are measured alike."""

from importlib import import_module
from typing import Any

from kernel_ladder.backends import cuda, torch_cpu
from kernel_ladder.backends.base import Device
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return cuda.library_fingerprint("torch", "triton")


def import_libraries(config: Config) -> None:
    import_module("kernel_ladder.backends.cuda.torch_device")
    import_module("torch._inductor.compile_fx")  # Much of PyTorch imports its compiler when first used.


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    if spec.runs_without_gpu and not nvml.inventory()["gpus"]:
        return torch_cpu.open_device(spec, config, key)
    cuda.require_library("torch", "PyTorch")
    from kernel_ladder.backends.cuda.torch_device import TorchDevice

    return TorchDevice(spec, config)
