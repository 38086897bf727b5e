"""CuPy on the GPU. It gets the CUDA back end's buffers and clock."""

from typing import Any

from kernel_ladder.backends import cuda
from kernel_ladder.backends.base import Device
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return cuda.library_fingerprint("cupy", "cupy-cuda12x", "cupy-cuda13x")


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    cuda.require_library("cupy", "CuPy")
    from kernel_ladder.backends.cuda.cupy_device import CupyDevice

    return CupyDevice(spec, config)
