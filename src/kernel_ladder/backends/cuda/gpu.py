"""A GPU opened for one variant: its memory, streams, graphs, clock and facts. Kernels and libraries build on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernel_ladder.backends.base import Buffer, Device, Role, Span, SpanKind
from kernel_ladder.backends.cuda import ceilings, nvml, tensor_maps, timeline
from kernel_ladder.backends.cuda.bindings import bindings, checked, driver_version, open_context
from kernel_ladder.backends.cuda.instruments import Instruments, elapsed_ms, new_event
from kernel_ladder.backends.cuda.limits import physical_limits
from kernel_ladder.backends.cuda.memory import CudaBuffer
from kernel_ladder.backends.cuda.target import (
    SHARED_KIB,
    Target,
    Version,
    asked_capability,
    choose_target,
    compile_ceilings,
    dotted,
)
from kernel_ladder.backends.toolchain import package_versions
from kernel_ladder.errors import Unsupported
from kernel_ladder.spec.config import Config
from kernel_ladder.spec.variants import VariantSpec

TEXT_BYTES = 256
FENCE_DRIVER = (12, 5)  # the first with events for a whole context
Traced = tuple[int, SpanKind, str, Any, Any]  # stream, kind, name, and the events before and after


class GpuDevice(Device):
    kind = "gpu"
    buffer_class = CudaBuffer

    def __init__(self, spec: VariantSpec, config: Config) -> None:
        super().__init__(spec, config)
        self._gpu = open_context()
        self.name, self._pci_bus_id = self._text(bindings.cuDeviceGetName), self._text(bindings.cuDeviceGetPCIBusId)
        self._card = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.capability: Version = self._card
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self.cache_bytes = self._attribute("L2_CACHE_SIZE")
        self.max_shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        # None is the legacy default stream. Every stream made here waits for it, and it for them.
        self.current_stream: Any = None
        self._graphs: list[Any] = []
        self._built_with: dict[str, Any] = {}
        self._measured: dict[str, float] = {}
        self._trace: list[Traced] | None = None
        if spec.backend == "cuda":
            self._take_on_target()

    @cached_property
    def target(self) -> Target:
        """What nvcc builds for here. Raises `Unsupported` where it can build nothing that would run."""
        return choose_target(self._card, self.config, driver_version())

    def build(self) -> None:
        self._instruments = Instruments(self.multiprocessors, self.cache_bytes, self._clock_stream())

    def use_pycuda(self) -> Any:
        """`pycuda.driver`, in this device's context."""
        from kernel_ladder.backends.cuda.driver import cuda, pycuda_context

        pycuda_context()
        return cuda

    # For variants

    def stream(self) -> Any:
        return self.use_pycuda().Stream()

    @property
    def stream_handle(self) -> int:
        """The current stream, as the driver knows it."""
        return self.current_stream.handle if self.current_stream else 0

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
        cuda = self.use_pycuda()
        event = cuda.Event(cuda.event_flags.DISABLE_TIMING)
        event.record(self.current_stream)
        return event

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record what `work` queues, without running it, and return a function that replays it."""
        stream, relaxed = self.stream(), bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(bindings.cuStreamBeginCapture(stream.handle, relaxed))
        with self.on(stream), self._tracing(None):
            work()
        recorded = checked(bindings.cuStreamEndCapture(stream.handle))
        graph = checked(bindings.cuGraphInstantiate(recorded, 0))
        checked(bindings.cuGraphDestroy(recorded))
        self._graphs.append(graph)
        return self.traced("kernel", "graph", lambda: checked(bindings.cuGraphLaunch(graph, self.stream_handle)))

    def tensor_map(
        self,
        buffer: Buffer,
        box: tuple[int, ...],
        swizzle: int = 0,
        *,
        shape: tuple[int, ...] | None = None,
        strides: tuple[int, ...] | None = None,
        start: int = 0,
        promotion: int = 128,
    ) -> bytes:
        """A CUtensorMap argument for copying tiles of shape `box`, outermost first, with a swizzle in bytes.

        It covers `shape` from the element `start` on. `strides`, in elements, default to the buffer's own, or to
        row-major ones if `shape` has another rank. A miss in L2 fetches `promotion` bytes, or with 0 what it needs.
        """
        return tensor_maps.encode(buffer, box, swizzle, shape, strides, start, promotion)

    # For the harness

    def new_buffer(self, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        return self.buffer_class(self, name, role, shape, dtype)

    def release(self) -> None:
        super().release()
        while self._graphs:
            checked(bindings.cuGraphExecDestroy(self._graphs.pop()))

    def free_bytes(self) -> int:
        return int(checked(bindings.cuMemGetInfo()))

    def synchronize(self) -> None:
        checked(bindings.cuCtxSynchronize())

    def flush_cache(self) -> None:
        if self._card >= (8, 0):
            bindings.cuCtxResetPersistingL2Cache()  # Fails only where nothing can persist, as under MIG.
        self._instruments.flush_cache()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        return self._instruments.time(work, hold)

    def fenced(self, work: Callable[[], None]) -> Callable[[], None]:
        return partial(self._instruments.run_fenced, work) if driver_version() >= FENCE_DRIVER else work

    def traced(self, kind: SpanKind, name: str, queue: Callable[..., Any]) -> Callable[..., Any]:
        """`queue`, which sends one copy or kernel to the current stream, in a form that `timeline` can see."""

        def queue_between_events(*arguments: Any) -> Any:
            if self._trace is None:
                return queue(*arguments)
            start, result = self._event_now(), queue(*arguments)
            self._trace.append((self.stream_handle, kind, name, start, self._event_now()))
            return result

        return queue_between_events

    def timeline(self, work: Callable[[], None]) -> list[Span]:
        self.synchronize()
        origin = self._event_now()
        trace: list[Traced] = []
        with self._tracing(trace):
            work()
        self.synchronize()
        numbers, spans = {0: 0}, []
        for handle, kind, name, start, stop in trace:
            start_ms, end_ms = elapsed_ms(origin, start), elapsed_ms(origin, stop)
            stream = numbers.setdefault(handle, len(numbers))
            spans.append(Span(stream=stream, kind=kind, name=name, start_ms=start_ms, end_ms=end_ms))
        for event in (origin, *(event for entry in trace for event in entry[3:])):
            checked(bindings.cuEventDestroy(event))
        return timeline.tidy(spans)

    def digest(self, address: int, nbytes: int) -> str:
        return self._instruments.digest(address, nbytes)

    def conditions(self) -> dict[str, Any]:
        return nvml.conditions(self._pci_bus_id)

    def ceilings(self) -> dict[str, float]:
        with suppress(Unsupported):  # A library needs neither nvcc nor room for these, so it is timed all the same.
            self._measured = ceilings.copy_rates(self._instruments)
            target = choose_target(self._card, {}, driver_version())
            built = compile_ceilings(target, self.config["cache_dir"])
            self._measured |= ceilings.arithmetic_rates(self._instruments, built, target.capability >= (7, 0))
        return dict(self._measured)

    def facts(self) -> dict[str, Any]:
        clock_mhz = max(self._attribute("CLOCK_RATE") / 1e3, nvml.max_clock_mhz(self._pci_bus_id))
        # The memory clock is in kHz, and data moves on both of its edges.
        gb_s = 2 * self._attribute("MEMORY_CLOCK_RATE") * self._attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8e6
        measured = {**self._measured, "read_gb_s": self._instruments.read_gb_s()}
        return {
            "capability": dotted(self._card),
            **({"built_for": dotted(self.capability)} if self.capability != self._card else {}),
            "multiprocessors": self.multiprocessors,
            "memory_bytes": int(checked(bindings.cuDeviceTotalMem(self._gpu))),
            "max_clock_mhz": clock_mhz,
            "max_threads_per_block": self._attribute("MAX_THREADS_PER_BLOCK"),
            "max_shared_bytes": self.max_shared_bytes,
            "driver": nvml.inventory()["driver"],
            "pinned": self.spec.pinned,
            "libraries": package_versions("pycuda", "cuda-bindings"),
            "limits": physical_limits(self._card, self.multiprocessors, clock_mhz, gb_s, self.cache_bytes, measured),
            "clock_overhead_ms": self._instruments.overhead_ms,
            "timer_floor_ms": self._instruments.floor_ms(),
            **self._built_with,
        }

    def _take_on_target(self) -> None:
        """A host side must see the capability that its kernels are built for, and a reader that it was asked for."""
        self.capability = self.target.capability
        if self.target.ptx and asked_capability(self.config):
            self.name += f" (built for {dotted(self.capability)})"
            self.max_shared_bytes = min(self.max_shared_bytes, 1024 * SHARED_KIB[self.capability])

    def _clock_stream(self) -> int:
        return 0

    @contextmanager
    def _tracing(self, trace: list[Traced] | None) -> Iterator[None]:
        previous, self._trace = self._trace, trace
        try:
            yield
        finally:
            self._trace = previous

    def _event_now(self) -> Any:
        event = new_event()
        checked(bindings.cuEventRecord(event, self.stream_handle))
        return event

    def _attribute(self, name: str) -> int:
        attribute = getattr(bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(bindings.cuDeviceGetAttribute(attribute, self._gpu)))

    def _text(self, query: Callable[..., Any]) -> str:
        return str(checked(query(TEXT_BYTES, self._gpu)).partition(b"\0")[0].decode())
