"""CUDA kernels, compiled by nvcc and run through PyCUDA."""

from importlib import import_module
from typing import Any

from kernel_ladder.backends.base import Device
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.backends.cuda.extras import require_extra
from kernel_ladder.backends.cuda.target import nvcc_version, require_nvcc
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    built_for = {"built_for": config["build_capability"]} if config.get("build_capability") else {}
    return {**library_fingerprint("pycuda"), "compiler": nvcc_version(), **built_for}


def library_fingerprint(*packages: str) -> dict[str, Any]:
    return {**nvml.inventory(), **package_versions(*packages)}


def require_gpu(backend: str = "cuda") -> None:
    """Raise `Unsupported`, with the remedy, without a GPU, or for CUDA kernels their tools. Starts no CUDA."""
    require_card()
    if backend != "cuda":
        return
    require_nvcc()
    require_extra("pycuda", "PyCUDA", "cuda")
    require_extra("cuda.bindings", "cuda-bindings", "cuda")


def require_library(module: str, title: str) -> None:
    """As `require_gpu`, for a library that brings its own kernels. Its extra has its module's name."""
    require_card()
    require_extra(module, title, module)
    require_extra("cuda.bindings", "cuda-bindings", "gpu")


def require_card() -> None:
    if not nvml.inventory()["gpus"]:
        raise Unsupported("no NVIDIA GPU or driver was found; run on a machine where nvidia-smi lists a GPU")


def import_libraries(config: Config) -> None:
    import_module("kernel_ladder.backends.cuda.device")


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    require_gpu()
    from kernel_ladder.backends.cuda.device import CudaDevice

    return CudaDevice(spec, config)
