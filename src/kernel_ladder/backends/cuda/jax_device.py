"""The CUDA device with buffers that JAX owns. JAX has its own streams, so the host's clock times it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.jax_arrays import JaxBuffer
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import Unsupported


class JaxGpuBuffer(JaxBuffer):
    device: GpuDevice

    def digest(self) -> str:
        array = jax.device_put(self.array, jax.devices()[0]).block_until_ready()
        return self.device.digest(array.unsafe_buffer_pointer(), array.nbytes)


class JaxDevice(GpuDevice):
    def build(self) -> None:
        if jax.default_backend() != "gpu":
            raise Unsupported("JAX cannot use the GPU; in the project's folder, run: pip install '.[jax]'")
        super().build()

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        buffer = JaxGpuBuffer(name, role, shape, dtype)
        buffer.device = self
        return buffer

    def synchronize(self) -> None:
        for buffer in self.buffers:
            buffer.wait()
        super().synchronize()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        return Device.time(self, work)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": package_versions("jax", "jaxlib")}
