"""Guarded buffers in device memory."""

import ctypes
import weakref
from typing import TYPE_CHECKING

import numpy as np

from kernel_ladder.backends.base import Buffer, Role
from kernel_ladder.backends.cuda.bindings import bindings, checked
from kernel_ladder.backends.host_arrays import as_bytes
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.host import round_up

if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.gpu import GpuDevice

ALIGNMENT = 1024


def allocate(nbytes: int) -> int:
    status, address = bindings.cuMemAlloc(nbytes)
    if status == bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported(f"the GPU has no room for {nbytes / 1e9:.2g} GB more; try a smaller case, or a freer GPU")
    return int(checked((status, address)))


def pinned_bytes(nbytes: int) -> np.ndarray:
    """Page-locked host memory that kernels can also read. It lives as long as any view of it."""
    status, address = bindings.cuMemHostAlloc(nbytes, bindings.CU_MEMHOSTALLOC_DEVICEMAP)
    if status == bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported(f"the driver cannot pin {nbytes / 1e9:.2g} GB more of host memory; try a smaller case")
    memory = (ctypes.c_uint8 * nbytes).from_address(int(checked((status, address))))
    weakref.finalize(memory, bindings.cuMemFreeHost, address).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)


class CudaBuffer(Buffer):
    """Copies and fills go to the device's current stream."""

    def __init__(self, device: "GpuDevice", name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(name, role, shape, dtype)
        self._device = device
        self._to_device = device.traced("upload", name, bindings.cuMemcpyHtoDAsync)
        self._to_host = device.traced("download", name, bindings.cuMemcpyDtoHAsync)
        if role in ("input", "output"):
            host = pinned_bytes(self.nbytes) if device.spec.pinned and self.size else np.empty(self.nbytes, np.uint8)
            self.host = host.view(dtype).reshape(shape)
        self._guard = self.guard(round_up(device.config["guard_bytes"], ALIGNMENT))
        self._allocation = allocate(max(1, self.nbytes + 2 * self._guard.size))
        self.address = self._allocation + self._guard.size
        self._guards = (self._allocation, self.address + self.nbytes) if self._guard.size else ()
        for address in self._guards:
            checked(bindings.cuMemcpyHtoD(address, self._guard.ctypes.data, self._guard.size))

    @property
    def host(self) -> np.ndarray:
        return self._host

    @host.setter
    def host(self, array: np.ndarray) -> None:
        """All that a copy needs is worked out here: for a small one, that would take longer than the bus does."""
        self._host, self._host_address = array, array.ctypes.data
        self._host_rows, self._host_row_bytes = len(np.atleast_1d(array)), np.atleast_1d(array)[:1].nbytes

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        first, size = self._span(start, self.rows if stop is None else stop)
        if size > 0:
            checked(self._to_device(self.address + first, self._host_address + first, size, self._device.stream_handle))

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        """Copy any contiguous host array into the buffer, from row `start` on."""
        if rows.size:
            source, stream = as_bytes(rows), self._device.stream_handle
            checked(self._to_device(self.address + start * self.row_bytes, source.ctypes.data, source.size, stream))

    def download(self, start: int = 0, stop: int | None = None) -> None:
        first, size = self._span(start, stop)
        if size > 0:
            checked(self._to_host(self._host_address + first, self.address + first, size, self._device.stream_handle))

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another device buffer to the beginning of this one."""
        first, end = start * source.row_bytes, source.nbytes if stop is None else stop * source.row_bytes
        checked(
            bindings.cuMemcpyDtoDAsync(self.address, source.address + first, end - first, self._device.stream_handle)
        )

    def fill(self, byte: int) -> None:
        if self.nbytes:
            checked(bindings.cuMemsetD8Async(self.address, byte, self.nbytes, self._device.stream_handle))

    def digest(self) -> str:
        return self._device.digest(self.address, self.nbytes)

    def guards_intact(self) -> bool:
        found = np.empty((len(self._guards), self._guard.size), np.uint8)
        for row, address in zip(found, self._guards, strict=True):
            checked(bindings.cuMemcpyDtoH(row.ctypes.data, address, row.size))
        return bool((found == self._guard).all())

    def free(self) -> None:
        checked(bindings.cuMemFree(self._allocation))

    def _span(self, start: int, stop: int | None) -> tuple[int, int]:
        """The first byte of these rows of `host`, and their size."""
        first, end, _ = slice(start, stop).indices(self._host_rows)
        return first * self._host_row_bytes, (end - first) * self._host_row_bytes
