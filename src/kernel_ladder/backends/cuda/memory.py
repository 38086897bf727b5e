"""Guarded buffers in device memory."""

from typing import TYPE_CHECKING

import numpy as np

from kernel_ladder.backends.base import Buffer, Role
from kernel_ladder.backends.cuda.driver import cuda
from kernel_ladder.backends.host_arrays import as_bytes
from kernel_ladder.spec.host import round_up

if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.gpu import GpuDevice

ALIGNMENT = 1024


class CudaBuffer(Buffer):
    """Copies and fills go to the device's current stream."""

    def __init__(self, device: "GpuDevice", name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(name, role, shape, dtype)
        self._device = device
        self._guard_bytes = round_up(device.config["guard_bytes"], ALIGNMENT)
        total = max(1, self.nbytes + 2 * self._guard_bytes)
        self._allocation = cuda.mem_alloc(total)
        self.address = int(self._allocation) + self._guard_bytes
        self._guards = int(self._allocation), self.address + self.nbytes
        for address in self._guards if self._guard_bytes else ():
            cuda.memcpy_htod(address, self.guard(self._guard_bytes))
        if role in ("input", "output"):
            empty = cuda.pagelocked_empty if device.spec.pinned and self.size else np.empty
            self.host = empty((self.nbytes,), np.uint8).view(dtype).reshape(shape)

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        self.copy_from_host(self.host_rows(start, self.rows if stop is None else stop), start)

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        """Copy any contiguous host array into the buffer, from row `start` on."""
        if rows.size:
            cuda.memcpy_htod_async(self._row_address(start), as_bytes(rows), self._device.current_stream)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        rows = self.host_rows(start, stop)
        if rows.size:
            cuda.memcpy_dtoh_async(as_bytes(rows), self._row_address(start), self._device.current_stream)

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another device buffer to the beginning of this one."""
        row_bytes = source.row_bytes
        count = (source.nbytes if stop is None else stop * row_bytes) - start * row_bytes
        cuda.memcpy_dtod_async(self.address, source.address + start * row_bytes, count, self._device.current_stream)

    def fill(self, byte: int) -> None:
        if self.nbytes:
            cuda.memset_d8_async(self.address, byte, self.nbytes, self._device.current_stream)

    def digest(self) -> str:
        return self._device.digest(self.address, self.nbytes)

    def guards_intact(self) -> bool:
        found = np.empty((2, self._guard_bytes), np.uint8)
        if found.size:
            for row, address in zip(found, self._guards, strict=True):
                cuda.memcpy_dtoh(row, address)
        return bool((found == self.guard(self._guard_bytes)).all())

    def free(self) -> None:
        self._allocation.free()

    def _row_address(self, row: int) -> int:
        return self.address + row * self.row_bytes
