"""A GPU opened for one variant: its kernels, streams, graphs and facts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role
from kernel_ladder.backends.cuda import compiler, nvml
from kernel_ladder.backends.cuda.driver import bindings, checked, cuda, open_gpu
from kernel_ladder.backends.cuda.instruments import Instruments
from kernel_ladder.backends.cuda.launch import Kernel
from kernel_ladder.backends.cuda.limits import physical_limits
from kernel_ladder.backends.cuda.memory import CudaBuffer
from kernel_ladder.backends.signature import find_signature, read_signatures
from kernel_ladder.backends.toolchain import define_flags, package_versions
from kernel_ladder.errors import VariantError
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

TENSOR_MAP_TYPES = {
    "float16": "FLOAT16",
    "float32": "FLOAT32",
    "int32": "INT32",
    "int8": "UINT8",
    "uint8": "UINT8",
}


class CudaDevice(Device):
    kind = "gpu"
    buffer_class = CudaBuffer

    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self._gpu, self._context = open_gpu()
        self.name = self._gpu.name()
        self.capability: tuple[int, int] = self._gpu.compute_capability()
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.max_shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        # None is the legacy default stream. Every stream made here waits for it, and it for them.
        self.current_stream: Any = None
        self._graphs: list[Any] = []
        self._kernels: dict[str, Kernel] = {}
        self._built_with: dict[str, Any] = {}

    def compile(self) -> None:
        if self.spec.source:
            compiler.compile_variant(self.spec, self.capability, self.config["cache_dir"])

    def build(self) -> None:
        cache_dir = self.config["cache_dir"]
        if self.spec.source:
            self._cubin = compiler.compile_variant(self.spec, self.capability, cache_dir).read_bytes()
            self._module = cuda.module_from_buffer(self._cubin)
            self._signatures = read_signatures(self.spec)
            flags = compiler.flags(compiler.architecture(self.spec, self.capability)) + define_flags(self.spec)
            self._built_with = {"compiler": compiler.nvcc_version(), "flags": " ".join(flags)}
        harness = compiler.compile_harness(self.capability, cache_dir)
        self._instruments = Instruments(harness, self.multiprocessors, self._attribute("L2_CACHE_SIZE"))

    # For variants

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            self._kernels[name] = Kernel(self, self._module, self._cubin, find_signature(self._signatures, name))
        return self._kernels[name]

    def stream(self) -> Any:
        return cuda.Stream()

    @contextmanager
    def on(self, stream: Any) -> Iterator[None]:
        """Send the launches, copies and graph replays in this block to `stream`."""
        previous, self.current_stream = self.current_stream, stream
        try:
            yield
        finally:
            self.current_stream = previous

    def mark(self) -> Any:
        """An event at the current stream's end, for another stream's `wait_for_event`."""
        event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
        event.record(self.current_stream)
        return event

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record what `work` queues, without running it, and return a function that replays it."""
        stream = self.stream()
        handle = bindings.CUstream(stream.handle)
        checked(bindings.cuStreamBeginCapture(handle, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        with self.on(stream):
            work()
        recorded = checked(bindings.cuStreamEndCapture(handle))
        graph = checked(bindings.cuGraphInstantiate(recorded, 0))
        checked(bindings.cuGraphDestroy(recorded))
        self._graphs.append(graph)

        def replay() -> None:
            current = self.current_stream
            checked(bindings.cuGraphLaunch(graph, bindings.CUstream(current.handle if current else 0)))

        return replay

    def tensor_map(self, buffer: Buffer, box: tuple[int, ...], swizzle: int = 0) -> bytes:
        """A CUtensorMap argument for copying tiles of shape `box`, outermost first, with a swizzle in bytes."""
        if buffer.dtype.name not in TENSOR_MAP_TYPES or swizzle not in (0, 32, 64, 128):
            raise VariantError(f"no tensor map has type {buffer.dtype} and swizzle {swizzle}")
        sizes = buffer.shape[::-1]
        strides = np.cumprod(sizes[:-1]) * buffer.dtype.itemsize
        encoded = bindings.cuTensorMapEncodeTiled(
            getattr(bindings.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{TENSOR_MAP_TYPES[buffer.dtype.name]}"),
            len(sizes),
            buffer.address,
            [bindings.cuuint64_t(size) for size in sizes],
            [bindings.cuuint64_t(int(stride)) for stride in strides],
            [bindings.cuuint32_t(size) for size in box[::-1]],
            [bindings.cuuint32_t(1) for _ in sizes],
            bindings.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(bindings.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"),
            bindings.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            bindings.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return np.array([int(word) for word in checked(encoded).opaque], np.uint64).tobytes()

    # For the harness

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        return self.buffer_class(self, name, role, shape, dtype)

    def release(self) -> None:
        super().release()
        while self._graphs:
            checked(bindings.cuGraphExecDestroy(self._graphs.pop()))

    def free_bytes(self) -> int:
        return int(cuda.mem_get_info()[0])

    def synchronize(self) -> None:
        self._context.synchronize()

    def flush_cache(self) -> None:
        if self.capability >= (8, 0):
            bindings.cuCtxResetPersistingL2Cache()  # Fails only where nothing can persist, as under MIG.
        self._instruments.flush_cache()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        return self._instruments.time(work, hold)

    def digest(self, address: int, nbytes: int) -> str:
        return self._instruments.digest(address, nbytes)

    def conditions(self) -> dict[str, Any]:
        return nvml.conditions(self._gpu.pci_bus_id())

    def ceilings(self) -> dict[str, float]:
        return self._instruments.ceilings()

    def facts(self) -> dict[str, Any]:
        clock_mhz = max(self._attribute("CLOCK_RATE") / 1e3, nvml.max_clock_mhz(self._gpu.pci_bus_id()))
        # The memory clock is in kHz, and data moves on both of its edges.
        gb_s = 2 * self._attribute("MEMORY_CLOCK_RATE") * self._attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8e6
        cache_bytes = self._attribute("L2_CACHE_SIZE")
        return {
            "capability": "{}.{}".format(*self.capability),
            "multiprocessors": self.multiprocessors,
            "memory_bytes": self._gpu.total_memory(),
            "max_clock_mhz": clock_mhz,
            "max_threads_per_block": self._attribute("MAX_THREADS_PER_BLOCK"),
            "max_shared_bytes": self.max_shared_bytes,
            "driver": nvml.inventory()["driver"],
            "pinned": self.spec.pinned,
            "libraries": package_versions("pycuda", "cuda-bindings"),
            "limits": physical_limits(self.capability, self.multiprocessors, clock_mhz, gb_s, cache_bytes),
            "clock_overhead_ms": self._instruments.overhead_ms,
            "timer_floor_ms": self._instruments.floor_ms(),
            **self._built_with,
        }

    def _attribute(self, name: str) -> int:
        attribute = getattr(bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(bindings.cuDeviceGetAttribute(attribute, checked(bindings.cuDeviceGet(0)))))
