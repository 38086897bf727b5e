"""The GPU with its buffers shown as CuPy arrays. CuPy's default stream is the one that the clock is on."""

from functools import cached_property
from typing import Any

import cupy

from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.memory import CudaBuffer
from kernel_ladder.errors import VariantError


class CupyBuffer(CudaBuffer):
    @cached_property
    def array(self) -> Any:
        """The buffer's own memory as an array."""
        memory = cupy.cuda.UnownedMemory(self.address, self.nbytes, self, device_id=0)
        return cupy.ndarray(self.shape, self.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def adopt(self, array: Any) -> None:
        """Make an array that CuPy allocated this output's memory, which spares one copy."""
        if array.shape != self.shape or array.dtype != self.dtype or not array.flags.c_contiguous:
            raise VariantError(f"{self.name} must be a contiguous {self.dtype} array of shape {self.shape}")
        self.array, self.address = array, array.data.ptr


class CupyDevice(GpuDevice):
    buffer_class = CupyBuffer

    def release(self) -> None:
        super().release()
        cupy.get_default_memory_pool().free_all_blocks()

    def facts(self) -> dict[str, Any]:
        return {**super().facts(), "libraries": {"cupy": cupy.__version__}}
