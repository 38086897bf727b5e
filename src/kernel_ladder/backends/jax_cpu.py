"""JAX on the CPU."""

import os
from typing import Any

import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role
from kernel_ladder.backends.cpu import CpuDevice, cpu_fingerprint
from kernel_ladder.backends.cuda.extras import require_extra
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


def fingerprint(config: Config) -> dict[str, Any]:
    return {**cpu_fingerprint(config), **package_versions("jax", "jaxlib")}


def open_device(spec: VariantSpec, config: Config, key: str | None) -> Device:
    require_extra("jax", "JAX", "jax-cpu")
    os.environ["JAX_PLATFORMS"] = "cpu"
    return JaxCpuDevice(spec, config)


class JaxCpuDevice(CpuDevice):
    in_place = False

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        from kernel_ladder.backends.jax_arrays import JaxBuffer

        return JaxBuffer(name, role, shape, dtype)

    def synchronize(self) -> None:
        for buffer in self.buffers:
            buffer.wait()

    def facts(self) -> dict[str, Any]:
        # XLA sizes its own pool of threads.
        return {**super().facts(), "threads": os.cpu_count(), "libraries": package_versions("jax", "jaxlib")}
