"""Buffers that JAX owns, on whichever device it runs on."""

from typing import Any

import jax
import numpy as np

from kernel_ladder.backends.base import Buffer, Role
from kernel_ladder.backends.host_arrays import as_bytes, host_digest


class JaxBuffer(Buffer):
    """`array` is immutable, so a variant assigns its result to it, and nothing can write past its end."""

    array: Any

    def __init__(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(name, role, shape, dtype)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            jax.config.update("jax_enable_x64", True)  # Otherwise JAX narrows 64-bit arrays without a word.
        self.host = np.empty(shape, dtype)
        self._filled: dict[int, Any] = {}

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        # On the CPU, JAX would share the host's array, and the harness changes that.
        self.array = jax.device_put(self.host.copy() if jax.default_backend() == "cpu" else self.host)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        self.host[...] = self.array

    def fill(self, byte: int) -> None:
        """An array that cannot change serves every fill, unless the variant has donated it."""
        if byte not in self._filled or self._filled[byte].is_deleted():
            values = np.empty(self.shape, self.dtype)
            as_bytes(values).fill(byte)
            self._filled[byte] = jax.device_put(values)
        self.array = self._filled[byte]

    def digest(self) -> str:
        return host_digest(np.asarray(self.array, order="C"))

    def guards_intact(self) -> bool:
        return True

    def wait(self) -> None:
        if isinstance(self.array, jax.Array) and not self.array.is_deleted():
            self.array.block_until_ready()
