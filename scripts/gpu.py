"""The stand-in device of stand_in.py on a real GPU, through cuda-bindings. All work goes to the default stream."""

import math
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from scripts.stand_in import REPOSITORY, Buffer, Build, Card, Device, Kernel, Rung

HELPERS = Path(__file__).with_suffix(".cu")
HELPER_GRID, HELPER_BLOCK = 1024, 256
MOST_CLUSTER = 16
MOST_MEMORY = 16 << 30
FLUSHED_CACHES = 8  # Reading so much also takes long enough for the host to queue a whole sample behind it.
SAMPLES = 5


def checked(result: tuple) -> Any:
    status, *values = result
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver says {status.name}")
    return values[0] if len(values) == 1 else values


def helpers_build(capability: tuple[int, int]) -> Build:
    return Build(REPOSITORY / "kernels", HELPERS, ("-arch=sm_{}{}".format(*capability),))


class Gpu:
    """The first GPU: its facts, one stretch of memory for all buffers, its launches and its clock."""

    def __init__(self) -> None:
        checked(cu.cuInit(0))
        self._device = checked(cu.cuDeviceGet(0))
        checked(cu.cuCtxSetCurrent(checked(cu.cuDevicePrimaryCtxRetain(self._device))))
        self._capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self._shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._function = cache(self._load_function)
        helpers_build(self._capability).compile()
        self._helpers = helpers_build(self._capability).cubin
        sizes = range(1, MOST_CLUSTER + 1) if self._capability >= (9, 0) else ()
        sms, cache_bytes = self._attribute("MULTIPROCESSOR_COUNT"), self._attribute("L2_CACHE_SIZE")
        self.card = Card(self._capability, sms, self._shared_bytes, cache_bytes, tuple(map(self._clusters, sizes)))

        size = min(MOST_MEMORY, checked(cu.cuMemGetInfo())[0] // 2)
        self.memory = range(start := int(checked(cu.cuMemAlloc(size))), start + size)
        zeros = int(checked(cu.cuMemAlloc(FLUSHED_CACHES * cache_bytes)))
        checked(cu.cuMemsetD8(zeros, 0, FLUSHED_CACHES * cache_bytes))
        self._flush = self._helper("flush", zeros, FLUSHED_CACHES * cache_bytes // 16)
        self._totals = int(checked(cu.cuMemAlloc(8)))
        self._events = [[checked(cu.cuEventCreate(0)) for _ in range(2)] for _ in range(SAMPLES)]
        self._clock_us = min(self._samples(lambda: None))

    def launcher(self, cubin: Path, name: str, grid: Any, block: Any, arguments: tuple, options: dict) -> Callable:
        function, config = self._function(cubin, name), launch_config(grid, block, **options)

        def packed(values: tuple) -> tuple[list[np.ndarray], np.ndarray]:
            sizes = (checked(cu.cuFuncGetParamInfo(function, index))[1] for index in range(len(values)))
            arrays = [np.frombuffer(argument_bytes(*pair), np.uint8) for pair in zip(values, sizes, strict=True)]
            return arrays, np.array([array.ctypes.data for array in arrays], np.uint64)

        with_scalars = cache(lambda scalars: packed(arguments + scalars))
        return lambda *scalars: checked(cu.cuLaunchKernelEx(config, function, with_scalars(scalars)[1].ctypes.data, 0))

    def microseconds(self, work: Callable[[], None]) -> float:
        """The median of a few samples, each from a cold L2, less the time between two events with nothing between."""
        return median(self._samples(work)) - self._clock_us

    def draw(self, buffer: Buffer) -> None:
        self._helper(f"draw_{buffer.dtype.name}", buffer, buffer.size)()

    def upload(self, buffer: Buffer, array: np.ndarray) -> None:
        values = np.ascontiguousarray(array, buffer.dtype)
        checked(cu.cuMemcpyHtoD(buffer.address, values.ctypes.data, values.nbytes))

    def copy(self, target: Buffer, source: Buffer) -> None:
        checked(cu.cuMemcpyDtoD(target.address, source.address, source.nbytes))

    def relative_error(self, got: Buffer, want: Buffer) -> float:
        """‖got - want‖ / ‖want‖, which is NaN if either holds one or `want` is all zeros."""
        totals = np.zeros(2, np.float32)
        checked(cu.cuMemsetD8(self._totals, 0, totals.nbytes))
        self._helper(f"compare_{got.dtype.name}", got, want, got.size, self._totals)()
        checked(cu.cuMemcpyDtoH(totals.ctypes.data, self._totals, totals.nbytes))
        return math.sqrt(totals[0] / totals[1])

    def _samples(self, work: Callable[[], None]) -> list[float]:
        for start, stop in self._events:
            self._flush()
            checked(cu.cuEventRecord(start, 0))
            work()
            checked(cu.cuEventRecord(stop, 0))
        checked(cu.cuCtxSynchronize())
        return [1e3 * checked(cu.cuEventElapsedTime(*pair)) for pair in self._events]

    def _helper(self, name: str, *arguments: Any) -> Callable[[], None]:
        return self.launcher(self._helpers, name, HELPER_GRID, HELPER_BLOCK, arguments, {})

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(attribute, self._device)))

    def _clusters(self, size: int) -> int:
        config = launch_config(size, 32, shared=self._shared_bytes, cluster=size)
        return int(checked(cu.cuOccupancyMaxActiveClusters(self._function(self._helpers, "flush"), config)))

    def _load_function(self, cubin: Path, name: str) -> Any:
        function = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(cubin.read_bytes())), name.encode()))
        attributes = cu.CUfunction_attribute
        static = checked(cu.cuFuncGetAttribute(attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        settings = {attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: self._shared_bytes - static}
        if self._capability >= (9, 0):
            settings[attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
        for attribute, value in settings.items():
            checked(cu.cuFuncSetAttribute(function, attribute, value))
        return function


def launch_config(
    grid: Any, block: Any, shared: int = 0, cluster: int = 0, dependent: bool = False, cooperative: bool = False
) -> Any:
    attributes = []

    def attribute(name: str) -> Any:
        attributes.append(cu.CUlaunchAttribute())
        attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
        return attributes[-1].value

    if cluster:
        sizes = attribute("CLUSTER_DIMENSION").clusterDim
        sizes.x, sizes.y, sizes.z = cluster, 1, 1
    if dependent:
        attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
    if cooperative:
        attribute("COOPERATIVE").cooperative = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = [*np.ravel(grid).tolist(), 1, 1][:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = [*np.ravel(block).tolist(), 1, 1][:3]
    config.sharedMemBytes, config.attrs, config.numAttrs = shared, attributes, len(attributes)
    return config


def argument_bytes(value: Any, size: int) -> bytes:
    if isinstance(value, bytes):
        return value.ljust(size, b"\0")
    if isinstance(value, float):
        return struct.pack("f" if size == 4 else "d", value)
    return int(value.address if isinstance(value, Buffer) else value or 0).to_bytes(size, "little", signed=True)


class GpuDevice(Device):
    """Launches and fills happen. Copies, streams and graphs still only reach the log."""

    def __init__(self, rung: Rung, gpu: Gpu) -> None:
        super().__init__(rung, gpu.card, gpu.memory.start)
        self.gpu = gpu

    def launcher(self, kernel: Kernel, grid: Any, block: Any, arguments: tuple, options: dict) -> Callable[..., None]:
        if self.end > self.gpu.memory.stop:
            raise MemoryError(f"{self.rung.name} needs more than {len(self.gpu.memory):,} bytes on this shape")
        return self.gpu.launcher(kernel.build.cubin, kernel.name, grid, block, arguments, options)

    def fill(self, buffer: Buffer, byte: int) -> None:
        checked(cu.cuMemsetD8Async(buffer.address, byte, buffer.nbytes, 0))

    def tensor_map(self, buffer: Buffer, box: tuple[int, ...], swizzle: int = 0, **layout: Any) -> bytes:
        shape, itemsize = layout.get("shape", buffer.shape), buffer.dtype.itemsize
        strides = layout.get("strides") or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        promotion = layout.get("promotion", 128)
        encoded = cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{buffer.dtype.name.upper()}"),
            len(shape),
            buffer.at(layout.get("start", 0)).address,
            [cu.cuuint64_t(int(size)) for size in shape[::-1]],
            [cu.cuuint64_t(int(stride) * itemsize) for stride in strides[-2::-1]],
            [cu.cuuint32_t(int(size)) for size in box[::-1]],
            [cu.cuuint32_t(1) for _ in shape],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
            getattr(
                cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{f'L2_{promotion}B' if promotion else 'NONE'}"
            ),
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return np.array([int(word) for word in checked(encoded).opaque], np.uint64).tobytes()
