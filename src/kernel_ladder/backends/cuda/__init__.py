"""CUDA kernels, compiled by nvcc and run through PyCUDA."""

from typing import Any

from kernel_ladder.backends.base import Device
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.backends.cuda.compiler import nvcc_version
from kernel_ladder.backends.toolchain import package_versions, require_package
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return {**nvml.inventory(), "compiler": nvcc_version(), **package_versions("pycuda")}


def require_gpu() -> None:
    """Raise `Unsupported`, with the remedy, unless all that a GPU variant needs is here. Starts no CUDA."""
    if not nvml.inventory()["gpus"]:
        raise Unsupported("no NVIDIA GPU or driver was found; run on a machine where nvidia-smi lists a GPU")
    if nvcc_version() is None:
        raise Unsupported("nvcc was not found; install the CUDA toolkit and put its bin folder on PATH")
    require_package("pycuda", "PyCUDA", "cuda")
    require_package("cuda", "cuda-bindings", "cuda")


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    require_gpu()
    from kernel_ladder.backends.cuda.device import CudaDevice

    return CudaDevice(spec, config)
