"""The driver's API through cuda-bindings: errors, the context, guarded buffers and tensor maps. For workers only."""

import ctypes
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from cuda.bindings import driver as bindings

from kernel_ladder.arrays import as_bytes, round_up
from kernel_ladder.backends.cuda.cards import max_clock_mhz, physical_limits
from kernel_ladder.backends.cuda.nvcc import Version, dotted
from kernel_ladder.backends.device import Buffer, Role
from kernel_ladder.backends.extras import install_command
from kernel_ladder.errors import Unsupported, VariantError

# CUresult: illegal address; and stack, instruction, alignment, address space, program counter and launch faults.
KERNEL_FAULTS = (700, *range(714, 720))
if TYPE_CHECKING:
    from kernel_ladder.backends.cuda.gpu import GpuDevice

__all__ = ["bindings"]
ALIGNMENT = 1024
# A copy needs only the size of an element. A reduction needs its type, where the driver knows that.
TYPES = ("bfloat16", "float16", "float32", "float64", "int32", "int64")


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda-bindings call, which returns its status first."""
    status, *values = result
    if status == 0:
        return values[0] if values else None
    said = (bindings.cuGetErrorString(status)[1] or b"an unknown error").decode()
    if status in KERNEL_FAULTS:
        raise VariantError(f"a kernel failed: {said}", "crash")
    if status == bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported("the GPU ran out of memory; try a smaller case, or a freer GPU", "out_of_memory")
    raise VariantError(f"the CUDA driver refused a call: {said} ({status.name})")


def driver_version() -> Version:
    """The newest CUDA that the driver supports."""
    major, rest = divmod(int(checked(bindings.cuDriverGetVersion())), 1000)
    return major, rest // 10


class Card:
    """What the driver says of one GPU."""

    def __init__(self, index: int = 0) -> None:
        checked(bindings.cuInit(0))
        self.handle = checked(bindings.cuDeviceGet(index))
        self.name, self.pci_bus_id = self._text(bindings.cuDeviceGetName), self._text(bindings.cuDeviceGetPCIBusId)
        self.capability = self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.multiprocessors, self.cache_bytes = self.attribute("MULTIPROCESSOR_COUNT"), self.attribute("L2_CACHE_SIZE")
        self.max_shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    @classmethod
    def all(cls) -> list[Self]:
        checked(bindings.cuInit(0))
        return [cls(index) for index in range(checked(bindings.cuDeviceGetCount()))]

    @cached_property
    def context(self) -> Any:
        """The primary one, which PyCUDA, PyTorch, CuPy and JAX share."""
        return checked(bindings.cuDevicePrimaryCtxRetain(self.handle))

    @property
    def clock_mhz(self) -> float:
        return max(self.attribute("CLOCK_RATE") / 1e3, max_clock_mhz(self.pci_bus_id))

    def attribute(self, name: str) -> int:
        attribute = getattr(bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(bindings.cuDeviceGetAttribute(attribute, self.handle)))

    def limits(self, measured: Mapping[str, float] | None = None) -> dict[str, Any]:
        # The memory clock is in kHz, and data moves on both of its edges.
        gb_s = 2 * self.attribute("MEMORY_CLOCK_RATE") * self.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8e6
        return physical_limits(self.capability, self.multiprocessors, self.clock_mhz, gb_s, self.cache_bytes, measured)

    def _text(self, query: Callable[..., Any]) -> str:
        return str(checked(query(256, self.handle)).partition(b"\0")[0].decode())


def open_card() -> Card:
    """The first visible GPU, with its context made current."""
    try:
        card = Card()
        checked(bindings.cuCtxSetCurrent(card.context))
    except (VariantError, RuntimeError) as error:  # The second is for a driver's library that does not load.
        raise Unsupported(
            f"CUDA cannot use a GPU ({error}); check the driver and CUDA_VISIBLE_DEVICES", "no_gpu"
        ) from None
    if driver_version()[0] < bindings.CUDA_VERSION // 1000:
        raise Unsupported(
            f"cuda-bindings is for CUDA {bindings.CUDA_VERSION // 1000}, and the driver for "
            f"{dotted(driver_version())}; {install_command('gpu')}",
            "no_gpu",
        )
    return card


def allocate(nbytes: int) -> int:
    status, address = bindings.cuMemAlloc(nbytes)
    if status == bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported(
            f"the GPU has no room for {nbytes / 1e9:.2g} GB more; try a smaller case, or a freer GPU", "out_of_memory"
        )
    return int(checked((status, address)))


def pinned_bytes(nbytes: int) -> np.ndarray:
    """Page-locked host memory that kernels can also read. It lives as long as any view of it."""
    status, address = bindings.cuMemHostAlloc(nbytes, bindings.CU_MEMHOSTALLOC_DEVICEMAP)
    if status == bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Unsupported(
            f"the driver cannot pin {nbytes / 1e9:.2g} GB more of host memory; try a smaller case", "out_of_memory"
        )
    memory = (ctypes.c_uint8 * nbytes).from_address(int(checked((status, address))))
    weakref.finalize(memory, bindings.cuMemFreeHost, address).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)


class CudaBuffer(Buffer):
    """Copies and fills go to the device's current stream."""

    def __init__(self, device: "GpuDevice", name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, name, role, shape, dtype)
        self._to_device = device.traced("upload", name, bindings.cuMemcpyHtoDAsync)
        self._to_host = device.traced("download", name, bindings.cuMemcpyDtoHAsync)
        if role in ("input", "output"):
            host = pinned_bytes(self.nbytes) if device.spec.pinned and self.size else np.empty(self.nbytes, np.uint8)
            self.host = host.view(dtype).reshape(shape)
        self._guard = self.guard(round_up(device.config.guard_bytes, ALIGNMENT))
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
            checked(self._to_device(self.address + first, self._host_address + first, size, self.device.stream_handle))

    def copy_from_host(self, rows: np.ndarray, start: int = 0) -> None:
        """Copy any contiguous host array into the buffer, from row `start` on."""
        if rows.size:
            source, stream = as_bytes(rows), self.device.stream_handle
            checked(self._to_device(self.address + start * self.row_bytes, source.ctypes.data, source.size, stream))

    def download(self, start: int = 0, stop: int | None = None) -> None:
        first, size = self._span(start, stop)
        if size > 0:
            checked(self._to_host(self._host_address + first, self.address + first, size, self.device.stream_handle))

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another device buffer to the beginning of this one."""
        first, end = start * source.row_bytes, source.nbytes if stop is None else stop * source.row_bytes
        checked(
            bindings.cuMemcpyDtoDAsync(self.address, source.address + first, end - first, self.device.stream_handle)
        )

    def fill(self, byte: int) -> None:
        if self.nbytes:
            checked(bindings.cuMemsetD8Async(self.address, byte, self.nbytes, self.device.stream_handle))

    def digest(self) -> str:
        return str(self.device.digest(self.address, self.nbytes))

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


def encode_tensor_map(
    buffer: Buffer,
    box: Sequence[int],
    swizzle: int,
    shape: Sequence[int] | None,
    strides: Sequence[int] | None,
    start: int,
    promotion: int,
) -> bytes:
    shape = buffer.shape if shape is None else shape
    if strides is None:
        layout = buffer.shape if len(shape) == len(buffer.shape) else shape
        strides = [math.prod(layout[axis + 1 :]) for axis in range(len(layout))]
    itemsize = buffer.dtype.itemsize
    if swizzle not in (0, 32, 64, 128):
        raise VariantError(f"a tensor map's swizzle is 0, 32, 64 or 128 bytes, not {swizzle}")
    if promotion not in (0, 64, 128, 256):
        raise VariantError(f"a tensor map's promotion is 0, 64, 128 or 256 bytes, not {promotion}")
    if not len(box) == len(shape) == len(strides) or strides[-1] != 1:
        raise VariantError(f"{buffer.name}: box, shape and strides need one length, and the last stride must be 1")
    if any(offset * itemsize % 16 for offset in (start, *strides[:-1])):
        raise VariantError(f"{buffer.name}: a tensor map's start and outer strides must be multiples of 16 bytes")
    if start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= buffer.size:
        raise VariantError(f"{buffer.name}: a tensor map of shape {tuple(shape)} reaches past the buffer's end")
    kind = buffer.dtype.name.upper() if buffer.dtype.name in TYPES else f"UINT{8 * itemsize}"
    fetched = f"L2_{promotion}B" if promotion else "NONE"
    encoded = bindings.cuTensorMapEncodeTiled(
        getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        len(shape),
        buffer.at(start).address,
        [bindings.cuuint64_t(int(size)) for size in shape[::-1]],
        [bindings.cuuint64_t(int(stride) * itemsize) for stride in strides[-2::-1]],
        [bindings.cuuint32_t(int(size)) for size in box[::-1]],
        [bindings.cuuint32_t(1) for _ in shape],
        bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(bindings.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
        getattr(bindings.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{fetched}"),
        bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return np.array([int(word) for word in checked(encoded).opaque], np.uint64).tobytes()
