"""A GPU opened for one variant: its memory, streams, graphs, clock and facts. Kernels and libraries build on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role
from kernel_ladder.backends.cuda import compiler, nvml, tensor_maps
from kernel_ladder.backends.cuda.driver import bindings, checked, cuda, open_gpu
from kernel_ladder.backends.cuda.instruments import Instruments
from kernel_ladder.backends.cuda.limits import physical_limits
from kernel_ladder.backends.cuda.memory import CudaBuffer
from kernel_ladder.backends.cuda.target import Target, choose_target
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec


class GpuDevice(Device):
    kind = "gpu"
    buffer_class = CudaBuffer

    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self._gpu, self._context = open_gpu()
        self.name = self._gpu.name()
        self.capability: tuple[int, int] = self._gpu.compute_capability()
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.cache_bytes = self._attribute("L2_CACHE_SIZE")
        self.max_shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        # None is the legacy default stream. Every stream made here waits for it, and it for them.
        self.current_stream: Any = None
        self._graphs: list[Any] = []
        self._built_with: dict[str, Any] = {}

    @cached_property
    def target(self) -> Target:
        """What nvcc builds for here. Raises `Unsupported` where it can build nothing that would run."""
        return choose_target(self._gpu.compute_capability(), self.config)

    def build(self) -> None:
        cache_dir = self.config["cache_dir"]
        harness = compiler.compile_harness(self.capability, cache_dir)
        self._instruments = Instruments(harness, self.multiprocessors, self._attribute("L2_CACHE_SIZE"))

    # For variants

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

    def tensor_map(
        self,
        buffer: Buffer,
        box: tuple[int, ...],
        swizzle: int = 0,
        *,
        shape: tuple[int, ...] | None = None,
        strides: tuple[int, ...] | None = None,
        start: int = 0,
    ) -> bytes:
        """A CUtensorMap argument for copying tiles of shape `box`, outermost first, with a swizzle in bytes.

        It covers `shape` from the element `start` on. `strides`, in elements, default to the buffer's own, or to
        row-major ones if `shape` has another rank.
        """
        return tensor_maps.encode(buffer, box, swizzle, shape, strides, start)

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

    def traced(self, kind: str, name: str, queue: Callable[..., None]) -> Callable[..., None]:
        """`queue`, which sends one copy or kernel to the current stream, as `timeline` can see it."""
        return queue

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
