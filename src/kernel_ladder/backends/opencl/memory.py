"""Guarded OpenCL buffers."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from kernel_ladder.arrays import as_bytes, host_digest, round_up
from kernel_ladder.backends.device import Buffer, Pointer, Role
from kernel_ladder.errors import VariantError

if TYPE_CHECKING:
    from kernel_ladder.backends.opencl.device import OpenclDevice


class Region(Pointer):
    """A pointer argument. OpenCL has no addresses, so it carries a memory object."""

    memory: Any

    @classmethod
    def of(cls, memory: Any, dtype: np.dtype) -> "Region":
        region = cls(0, dtype)
        region.memory = memory
        return region


class OpenclBuffer(Buffer):
    """Kernels see `memory`, a sub-buffer of an allocation that also holds the guards."""

    def __init__(self, device: "OpenclDevice", name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, name, role, shape, dtype)
        self._guard_bytes = round_up(device.config.guard_bytes, device.alignment)
        size = max(1, self.nbytes)
        self._whole = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size + 2 * self._guard_bytes)
        self._guards = (0, self._guard_bytes + size) if self._guard_bytes else ()
        for offset in self._guards:
            cl.enqueue_copy(device.queue, self._whole, self.guard(self._guard_bytes), dst_offset=offset)
        self.memory = self._whole.get_sub_region(self._guard_bytes, size) if self._guards else self._whole
        if role in ("input", "output"):
            self.host = self._pinned_array() if device.spec.pinned and self.size else np.empty(shape, dtype)

    def at(self, element: int) -> Pointer:
        offset, alignment = element * self.dtype.itemsize, self.device.alignment
        if offset % alignment:
            raise VariantError(
                f"{self.name}.at({element}): this device needs offsets in multiples of {alignment} bytes"
            )
        memory = self._whole.get_sub_region(self._guard_bytes + offset, self.nbytes - offset) if offset else self.memory
        return Region.of(memory, self.dtype)

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        self.copy_from_host(self.host_rows(start, self.rows if stop is None else stop), start)

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        """Copy any contiguous host array into the buffer, from row `start` on."""
        if rows.size:
            cl.enqueue_copy(self.device.queue, self.memory, as_bytes(rows), dst_offset=start * self.row_bytes)

    def download(self, start: int = 0, stop: int | None = None) -> None:
        rows = self.host_rows(start, stop)
        if rows.size:
            self.device.synchronize()  # Another queue may have written it.
            cl.enqueue_copy(self.device.queue, as_bytes(rows), self.memory, src_offset=start * self.row_bytes)

    def copy_from(self, source: "OpenclBuffer", start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another device buffer to the beginning of this one."""
        row_bytes = source.row_bytes
        count = (source.nbytes if stop is None else stop * row_bytes) - start * row_bytes
        queue = self.device.queue
        self.device.track(
            cl.enqueue_copy(queue, self.memory, source.memory, byte_count=count, src_offset=start * row_bytes)
        )

    def fill(self, byte: int) -> None:
        if self.nbytes:
            pattern = np.full(self.dtype.itemsize, byte, np.uint8)
            self.device.track(cl.enqueue_fill_buffer(self.device.queue, self.memory, pattern, 0, self.nbytes))

    def digest(self) -> str:
        queue = self.device.queue
        mapped, _ = cl.enqueue_map_buffer(queue, self.memory, cl.map_flags.READ, 0, (max(1, self.nbytes),), np.uint8)
        digest = host_digest(mapped)
        mapped.base.release(queue).wait()
        return digest

    def guards_intact(self) -> bool:
        found = np.empty((len(self._guards), self._guard_bytes), np.uint8)
        for row, offset in zip(found, self._guards, strict=True):
            cl.enqueue_copy(self.device.queue, row, self._whole, src_offset=offset)
        return bool((found == self.guard(self._guard_bytes)).all())

    def _pinned_array(self) -> np.ndarray:
        """A mapped host allocation: OpenCL's way to page-locked memory. It lives as long as the array."""
        staging = cl.Buffer(self.device.context, cl.mem_flags.ALLOC_HOST_PTR, self.nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(self.device.queue, staging, access, 0, (self.nbytes,), np.uint8)
        return mapped.view(self.dtype).reshape(self.shape)
