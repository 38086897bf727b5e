"""The GPU with buffers that JAX owns, and the clock on JAX's own stream."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from kernel_ladder.backends.base import Buffer, Role
from kernel_ladder.backends.cuda.extras import install_command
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
            raise Unsupported(f"JAX {jax.__version__} cannot use the GPU; {install_command('jax')}")
        self._streams: list[int] = []
        note = buffer_callback(lambda xla, _: self._streams.append(xla.stream), jax.ShapeDtypeStruct((1,), np.int32))
        note_stream = jax.jit(note)
        note_stream().block_until_ready()
        super().build()
        self._instruments.calibrate(note_stream)  # It launches nothing, but XLA ends each call with an event.

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        buffer = JaxGpuBuffer(name, role, shape, dtype)
        buffer.device = self
        return buffer

    def synchronize(self) -> None:
        for buffer in self.buffers:
            buffer.wait()
        super().synchronize()

    def fenced(self, work: Callable[[], None]) -> Callable[[], None]:
        """XLA gives a variant no other stream, and a fence would wait for the runtime's own bookkeeping."""
        return work

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": package_versions("jax", "jaxlib")}

    def _clock_stream(self) -> int:
        """XLA queues every computation on one stream before the call returns, and shows that stream to a callback."""
        return self._streams[0]
