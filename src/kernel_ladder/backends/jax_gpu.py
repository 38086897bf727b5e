"""JAX on the GPU."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from kernel_ladder.backends import cuda, jax_cpu
from kernel_ladder.backends.base import Device
from kernel_ladder.backends.cuda import nvml
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return cuda.library_fingerprint("jax", "jaxlib")


def import_libraries(config: Config) -> None:
    # JAX would otherwise take three quarters of the GPU's memory as it starts.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(config["cache_dir"]).resolve() / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    import_module("kernel_ladder.backends.cuda.jax_device")


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    if spec.runs_without_gpu and not nvml.inventory()["gpus"]:
        return jax_cpu.open_device(spec, config, key)
    cuda.require_library("jax", "JAX")
    import_libraries(config)
    from kernel_ladder.backends.cuda.jax_device import JaxDevice

    return JaxDevice(spec, config)
