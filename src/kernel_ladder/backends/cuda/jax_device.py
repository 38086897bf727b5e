"""The CUDA device with buffers that JAX owns. JAX has its own streams, so the host's clock times it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role
from kernel_ladder.backends.cuda.device import CudaDevice
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import Unsupported


class JaxBuffer(Buffer):
    """`array` is immutable, so a variant assigns its result to it, and nothing can write past its end."""

    array: Any

    def __init__(self, device: CudaDevice, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(name, role, shape, dtype)
        self._device = device
        self.host = np.empty(shape, dtype)

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        self.array = jax.device_put(self.host)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        self.host[...] = self.array

    def fill(self, byte: int) -> None:
        self.array = jax.device_put(np.full(self.nbytes, byte, np.uint8).view(self.dtype).reshape(self.shape))

    def digest(self) -> str:
        array = jax.device_put(self.array, jax.devices()[0]).block_until_ready()
        return self._device.digest(array.unsafe_buffer_pointer(), array.nbytes)

    def guards_intact(self) -> bool:
        return True


class JaxDevice(CudaDevice):
    def build(self) -> None:
        if jax.default_backend() != "gpu":
            raise Unsupported("JAX cannot use the GPU; in the project's folder, run: pip install '.[jax]'")
        super().build()

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        return JaxBuffer(self, name, role, shape, dtype)

    def synchronize(self) -> None:
        jax.block_until_ready([buffer.array for buffer in self.buffers])
        super().synchronize()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        return Device.time(self, work)

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": package_versions("jax", "jaxlib")}
