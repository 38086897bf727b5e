"""A GPU opened for one variant: its memory, streams, graphs, clock and facts. It needs no PyCUDA."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from kernel_ladder.backends.cuda.cards import gpu_conditions, inventory
from kernel_ladder.backends.cuda.clock import Instruments, arithmetic_rates, copy_rates, elapsed_ms, new_event
from kernel_ladder.backends.cuda.driver import (
    CudaBuffer,
    bindings,
    checked,
    driver_version,
    encode_tensor_map,
    open_card,
)
from kernel_ladder.backends.cuda.nvcc import (
    SHARED_KIB,
    Target,
    choose_target,
    compile_ceilings,
    dotted,
)
from kernel_ladder.backends.device import Buffer, Device, Span, SpanKind
from kernel_ladder.backends.extras import package_versions
from kernel_ladder.backends.libraries import Jax, Torch
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import Unsupported
from kernel_ladder.variant.spec import VariantSpec

FENCE_DRIVER = (12, 5)  # the first with events for a whole context
Traced = tuple[int, SpanKind, str, Any, Any]  # stream, kind, name, and the events before and after
MAX_SPANS = 300


class GpuDevice(Device):
    kind = "gpu"
    buffer_class = CudaBuffer

    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        super().__init__(spec, config)
        self._card = card = open_card()
        self.name, self.capability = card.name, card.capability
        self.multiprocessors, self.cache_bytes = card.multiprocessors, card.cache_bytes
        self.max_shared_bytes = card.max_shared_bytes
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
        return choose_target(self._card.capability, self.config.build_capability, driver_version())

    def build(self) -> None:
        super().build()
        stream, nothing = self.library.own_stream() if isinstance(self.library, Jax) else (0, lambda: None)
        self._instruments = Instruments(self.multiprocessors, self.cache_bytes, stream, nothing)

    def use_pycuda(self) -> Any:
        """`pycuda.driver`, in this device's context."""
        from kernel_ladder.backends.cuda.pycuda_device import cuda, pycuda_context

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
        if isinstance(self.library, Torch):
            return self.library.graph(work)
        stream, relaxed = self.stream(), bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(bindings.cuStreamBeginCapture(stream.handle, relaxed))
        with self.on(stream), self._tracing(None):
            work()
        recorded = checked(bindings.cuStreamEndCapture(stream.handle))
        graph = checked(bindings.cuGraphInstantiate(recorded, 0))
        checked(bindings.cuGraphDestroy(recorded))
        self._graphs.append(graph)
        return self.traced("kernel", "graph", lambda: checked(bindings.cuGraphLaunch(graph, self.stream_handle)))

    @staticmethod
    def tensor_map(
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
        return encode_tensor_map(buffer, box, swizzle, shape, strides, start, promotion)

    # For the harness

    def release(self) -> None:
        super().release()
        while self._graphs:
            checked(bindings.cuGraphExecDestroy(self._graphs.pop()))

    def free_bytes(self) -> int:
        return int(checked(bindings.cuMemGetInfo()))

    def synchronize(self) -> None:
        self.library.wait()
        checked(bindings.cuCtxSynchronize())

    def flush_cache(self) -> None:
        if self._card.capability >= (8, 0):
            bindings.cuCtxResetPersistingL2Cache()  # Fails only where nothing can persist, as under MIG.
        self._instruments.flush_cache()

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        return self._instruments.time(work, hold)

    def fenced(self, work: Callable[[], None]) -> Callable[[], None]:
        # XLA gives a variant no other stream, and a fence would wait for the runtime's own bookkeeping.
        can_fence = driver_version() >= FENCE_DRIVER and not isinstance(self.library, Jax)
        return partial(self._instruments.run_fenced, work) if can_fence else work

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
        return tidy_timeline(spans)

    def digest(self, address: int, nbytes: int) -> str:
        return self._instruments.digest(address, nbytes)

    def conditions(self) -> dict[str, Any]:
        return gpu_conditions(self._card.pci_bus_id)

    def ceilings(self) -> dict[str, float]:
        with suppress(Unsupported):  # A library needs neither nvcc nor room for these, so it is timed all the same.
            self._measured = copy_rates(self._instruments)
            target = choose_target(self._card.capability, None, driver_version())
            built = compile_ceilings(target, self.config)
            self._measured |= arithmetic_rates(self._instruments, built, target.capability >= (7, 0))
        return dict(self._measured)

    def calibrate(self) -> dict[str, float]:
        self._instruments.calibrate()
        return {"clock_overhead_ms": self._instruments.overhead_ms, "timer_floor_ms": self._instruments.floor_ms()}

    def facts(self) -> dict[str, Any]:
        card = self._card
        measured = {**self._measured, "read_gb_s": self._instruments.read_gb_s()}
        return {
            "capability": dotted(self._card.capability),
            **({"built_for": dotted(self.capability)} if self.capability != self._card.capability else {}),
            "multiprocessors": self.multiprocessors,
            "memory_bytes": int(checked(bindings.cuDeviceTotalMem(card.handle))),
            "max_clock_mhz": card.clock_mhz,
            "max_threads_per_block": card.attribute("MAX_THREADS_PER_BLOCK"),
            "max_shared_bytes": self.max_shared_bytes,
            "driver": inventory()["driver"],
            "pinned": self.spec.pinned,
            "libraries": package_versions("pycuda", "cuda-bindings"),
            "limits": card.limits(measured),
            **self.calibrate(),
            **self._built_with,
            **self.library_facts(),
        }

    def _take_on_target(self) -> None:
        """A host side must see the capability that its kernels are built for, and a reader that it was asked for."""
        self.capability = self.target.capability
        if self.target.ptx and self.config.build_capability:
            self.name += f" (built for {dotted(self.capability)})"
            self.max_shared_bytes = min(self.max_shared_bytes, 1024 * SHARED_KIB[self.capability])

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


def tidy_timeline(spans: list[Span]) -> list[Span]:
    """`spans` are in the order that they were queued in, each between two events on its stream."""
    spans = [span.copy() for span in spans]
    for kind in ("upload", "download"):
        # A stream's event does not wait for the bus, which carries one copy at a time each way.
        free_ms = 0.0
        for span in sorted((span for span in spans if span["kind"] == kind), key=lambda span: span["end_ms"]):
            span["start_ms"], free_ms = max(span["start_ms"], free_ms), span["end_ms"]
    if len(spans) > MAX_SPANS:
        spans = _joined(spans)
    return sorted(spans, key=lambda span: span["start_ms"])[:MAX_SPANS]


def _joined(spans: list[Span]) -> list[Span]:
    """Neighbours of one kind on one stream become one span."""
    joined: list[Span] = []
    last: dict[int, Span] = {}
    for span in spans:
        before = last.get(span["stream"])
        if before is None or before["kind"] != span["kind"]:
            joined.append(span)
            last[span["stream"]] = span
            continue
        before["end_ms"] = span["end_ms"]
        before["name"] = ", ".join(dict.fromkeys([*before["name"].split(", "), span["name"]]))
    return joined
