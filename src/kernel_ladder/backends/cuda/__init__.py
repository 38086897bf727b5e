"""CUDA kernels, compiled by nvcc and run through PyCUDA."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

from kernel_ladder.backends import EMULATOR
from kernel_ladder.backends.cuda.cards import drivers_cuda, first_capability, inventory
from kernel_ladder.backends.cuda.nvcc import choose_target, compile_variant, nvcc_version, parse_version, require_nvcc
from kernel_ladder.backends.device import Device
from kernel_ladder.backends.extras import package_versions, require_extra
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.spec import VariantSpec

EMULATED_CAPABILITY = (8, 0)


def fingerprint(backend: str, config: DeviceConfig) -> dict[str, Any]:
    tools = {"compiler": nvcc_version(), "built_for": config.build_capability}
    return {**inventory(), **tools, **package_versions("pycuda", "cuda-bindings")}


def require_gpu(backend: str = "cuda") -> None:
    """Raise `Unsupported`, with the remedy, without a GPU, or for CUDA kernels their tools. Starts no CUDA."""
    require_card()
    if backend != "cuda":
        return
    require_nvcc()
    require_extra("pycuda", "PyCUDA", "cuda", "no_gpu")
    require_extra("cuda.bindings", "cuda-bindings", "cuda", "no_gpu")


def emulator_lacks(spec: VariantSpec) -> str:
    """Empty unless the variant's keys say that it needs a later card than the emulator is."""
    is_later = spec.backend == "cuda" and parse_version(spec.capability) > EMULATED_CAPABILITY
    return f"the emulator does not support capability {spec.capability}" if is_later else ""


def require_library(module: str, title: str) -> None:
    """As `require_gpu`, for a library that brings its own kernels. Its extra has its module's name."""
    require_card()
    require_extra(module, title, module)
    require_extra("cuda.bindings", "cuda-bindings", "gpu")


def require_card() -> None:
    if not inventory()["gpus"]:
        raise Unsupported("no NVIDIA GPU or driver was found; run on a machine where nvidia-smi lists a GPU", "no_gpu")


def device_variables(spec: VariantSpec) -> dict[str, str]:
    """Most of a context's start goes to queues for copies, which only a host side that is timed can overlap."""
    name, has_use = "CUDA_DEVICE_MAX_COPY_CONNECTIONS", spec.host_file and not spec.device
    return {} if has_use or name in os.environ else {name: "1"}


def prefetch(spec: VariantSpec, config: DeviceConfig) -> None:
    if spec.device == EMULATOR:
        import_module("kernel_ladder.backends.cuda.emulated").prefetch(spec, config)
        return
    import_module("kernel_ladder.backends.cuda.pycuda_device")
    card, driver = first_capability(), drivers_cuda()
    if card and driver and spec.source and len(set(inventory()["gpus"])) == 1:  # Otherwise only CUDA knows the card.
        compile_variant(spec, choose_target(card, config.build_capability, driver), config)


def wake() -> None:
    from kernel_ladder.backends.cuda.driver import open_card

    with suppress(Unsupported):
        open_card()


def open_device(spec: VariantSpec, config: DeviceConfig) -> Device:
    if spec.device == EMULATOR:
        from kernel_ladder.backends.cuda.emulated import EmulatedDevice

        return EmulatedDevice(spec, config)
    require_gpu()
    from kernel_ladder.backends.cuda.pycuda_device import CudaDevice

    return CudaDevice(spec, config)
