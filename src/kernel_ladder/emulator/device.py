"""The emulated GPU: its memory, modules, launches and copies, and what they found."""

import ctypes
import json
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernel_ladder.emulator import errors
from kernel_ladder.emulator.bindings import FIRST_WINDOW, SET, WINDOWS, RawFinding, RawOperation, load_runtime
from kernel_ladder.emulator.errors import CudaError, KernelStopped, Refusal
from kernel_ladder.emulator.findings import Actor, Counts, Finding
from kernel_ladder.emulator.ptx import Line
from kernel_ladder.emulator.streams import Operation, Stream, Streams

# The limits of capability 8.0.
MAX_BLOCK, MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
MAX_STATIC_SHARED, MAX_SHARED, SHARED_PER_SM, RESERVED_SHARED = 48 * 1024, 163 * 1024, 164 * 1024, 1024
THREADS_PER_SM, BLOCKS_PER_SM, MOST_SMS = 2048, 32, 108
MAX_ALLOCATION = 2**37  # half a window: see program.h
Sizes = int | Sequence[int]


@dataclass(eq=False)
class Allocation:
    """`bytes` is the device's own memory. What is written there directly counts as unset until it is marked."""

    name: str
    bytes: np.ndarray
    address: int
    window: int
    state: np.ndarray
    is_mapped: bool  # whether the host may use `address` too

    def mark(self, is_set: bool) -> None:
        self.state[:] = SET if is_set else 0

    def is_set(self) -> np.ndarray:
        """For each byte, whether anything has written it."""
        return np.asarray(self.state == SET)


@dataclass(eq=False)
class Kernel:
    module: "Module"
    symbol: str
    name: str
    table: str
    parameters: list[tuple[int, int]]  # offset and size
    static_shared: int
    local_bytes: int
    max_threads: int
    shared_names: list[str]
    lines: list[Line]
    max_dynamic_shared: int = field(init=False)  # as cudaFuncSetAttribute sets it

    def __post_init__(self) -> None:
        self.max_dynamic_shared = MAX_STATIC_SHARED - self.static_shared

    def pack(self, arguments: Sequence[bytes]) -> bytes:
        """The parameters of a launch, from each argument's bytes."""
        if (given := list(map(len, arguments))) != (wanted := [size for _, size in self.parameters]):
            raise CudaError(f"{self.name} takes arguments of {wanted} bytes, but got {given}")
        packed = b""
        for (offset, _), argument in zip(self.parameters, arguments, strict=True):
            packed = packed.ljust(offset, b"\0") + argument
        return packed

    def blocks_per_sm(self, threads: int, shared: int = 0) -> int:
        """Registers are left out: only ptxas knows them."""
        by_shared = SHARED_PER_SM // (self.static_shared + shared + RESERVED_SHARED)
        return min(BLOCKS_PER_SM, THREADS_PER_SM // max(32, threads + -threads % 32), by_shared)


@dataclass(eq=False)
class Module:
    """Its kernels and its __device__ and __constant__ variables, by their symbols."""

    library: ctypes.CDLL
    refusals: list[str]
    variables: dict[str, Allocation] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int


class Emulator(Streams):
    """One GPU of capability 8.0. A launch is stopped after `time_limit` seconds of CPU time.

    With `gives_up`, it is stopped as soon as its pace shows that it would take much longer.
    """

    gives_up = False

    def __init__(self, runtime: Path, time_limit: float = 60, multiprocessors: int = MOST_SMS) -> None:
        super().__init__()
        self.time_limit, self.multiprocessors = time_limit, multiprocessors
        self.runtime, self._runtime = runtime.absolute(), load_runtime(runtime)
        self._device = self._runtime.new_device()
        weakref.finalize(self, self._runtime.free_device, self._device).atexit = False
        self._allocations: dict[int, Allocation] = {}
        self._names: dict[int, str] = {}  # by window; a name outlives its allocation
        self._window = FIRST_WINDOW
        self._findings: dict[tuple[Any, ...], Finding] = {}
        self._counts: dict[Kernel, np.ndarray] = {}

    @property
    def findings(self) -> list[Finding]:
        """In the order in which they were found."""
        return list(self._findings.values())

    @property
    def counts(self) -> dict[tuple[str, Line], Counts]:
        """By kernel's name and source line, over all launches. Lines that count nothing are left out."""
        totals: dict[tuple[str, Line], Any] = {}
        for kernel, table in self._counts.items():
            for line, row in zip(kernel.lines, table, strict=True):
                totals[kernel.name, line] = totals.get((kernel.name, line), 0) + row
        return {key: Counts(*row.tolist()) for key, row in totals.items() if row.any()}

    def clear(self) -> None:
        """Forget the findings and counts so far."""
        self._findings, self._counts = {}, {}

    def allocate(self, name: str, size: int) -> Allocation:
        """Memory that is unset, and that only kernels, copies and `bytes` can reach."""
        if not 0 <= size < MAX_ALLOCATION:
            raise CudaError(f"{name} asks for {size % 2**64} bytes", errors.OUT_OF_MEMORY)
        return self._add(name, np.zeros(size, np.uint8), is_mapped=False)

    def map(self, name: str, memory: np.ndarray) -> Allocation:
        """Pinned or managed memory: a contiguous array of the host's that kernels may use too. It counts as set."""
        allocation = self._add(name, memory.reshape(-1).view(np.uint8), is_mapped=True)
        allocation.mark(True)
        return allocation

    def free(self, allocation: Allocation) -> None:
        self._runtime.free_region(self._device, allocation.window)
        del self._allocations[allocation.window]

    def allocation_at(self, address: int) -> Allocation | None:
        return self._allocations.get(self._runtime.window_at(self._device, address))

    def is_device_address(self, address: int) -> bool:
        """Whether it is in or near an allocation, even one that has been freed."""
        return bool(self._runtime.window_at(self._device, address))

    def load(self, built: Path) -> Module:
        """A module from the library that `compile_command` made of `translate`'s source."""
        library = ctypes.CDLL(str(built.absolute()))
        manifest = json.loads(ctypes.c_char_p.in_dll(library, "manifest").value or b"")
        module = Module(library, manifest["refusals"])
        for entry in manifest["variables"]:
            variable = module.variables[entry["name"]] = self.allocate(entry["title"], entry["size"])
            variable.bytes[: len(entry["initial"]) // 2] = np.frombuffer(bytes.fromhex(entry["initial"]), np.uint8)
            variable.mark(True)
        for entry in manifest["variables"]:
            for offset, size, target, addend, first in entry["pointers"]:
                address = module.variables[target].address + addend if target in module.variables else 0
                part = address.to_bytes(8, "little")[first : first + size]
                module.variables[entry["name"]].bytes[offset : offset + size] = list(part)
        for entry in manifest["kernels"]:
            lines = [Line(file, line, caller and Line(*caller)) for file, line, caller in entry.pop("lines")]
            module.kernels[entry["symbol"]] = Kernel(module, lines=lines, **entry)
        return module

    def launch(
        self,
        kernel: Kernel,
        grid: Sizes,
        block: Sizes,
        parameters: bytes,
        shared: int = 0,
        stream: Stream | None = None,
        cooperative: bool = False,
    ) -> None:
        """Raises `Refusal` or `KernelStopped` if the kernel cannot go on. Other faults only add to `findings`."""
        launch = Launch(
            kernel, _sizes(kernel, "grid", grid, MAX_GRID), _sizes(kernel, "block", block, MAX_BLOCK), shared
        )
        threads, blocks = math.prod(launch.block), math.prod(launch.grid)
        for what, asked, limit in (
            ("threads in a block", threads, kernel.max_threads),
            ("bytes of static shared memory", kernel.static_shared, MAX_STATIC_SHARED),
            (
                "bytes of dynamic shared memory",
                shared,
                min(kernel.max_dynamic_shared, MAX_SHARED - kernel.static_shared),
            ),
        ):
            if not 0 <= asked <= limit:
                raise CudaError(f"{kernel.name}: {asked} {what} is past its limit of {limit}")
        if cooperative and blocks > (limit := self.multiprocessors * kernel.blocks_per_sm(threads, shared)):
            message = f"{kernel.name}: a cooperative launch of {blocks} blocks is past its limit of {limit}"
            raise CudaError(message, errors.COOPERATIVE_LAUNCH_TOO_LARGE)
        if len(parameters) < (wanted := max(map(sum, kernel.parameters), default=0)):
            raise CudaError(f"{kernel.name} takes {wanted} bytes of parameters, but got {len(parameters)}")
        self._submit(stream, lambda on: self._run(launch, parameters, cooperative, on))

    def copy(
        self,
        target: int | np.ndarray,
        source: int | np.ndarray,
        size: int,
        stream: Stream | None = None,
        host_waits: bool = False,
    ) -> None:
        """Each side is an address on the device, or a contiguous array on the host. Unset bytes stay unset."""
        to, start = self._span(target, size), self._span(source, size)

        def move() -> None:
            to.bytes[:] = start.bytes
            if to.allocation and not to.allocation.is_mapped:
                to.state[:] = start.state

        name = f"a copy to '{to.allocation.name}'" if to.allocation else "a copy to the host"
        self._submit(stream, lambda on: self._transfer(name, move, to, start, on, host_waits))

    def fill(self, address: int, byte: int, size: int, stream: Stream | None = None) -> None:
        to = self._span(address, size)

        def move() -> None:
            to.bytes[:], to.state[:] = byte & 0xFF, SET

        self._submit(stream, lambda on: self._transfer("a memset", move, to, None, on, host_waits=False))

    def _add(self, name: str, memory: np.ndarray, is_mapped: bool) -> Allocation:
        # Windows are used in rotation, so that a stale pointer is still recognised long after its memory was freed.
        windows = chain(range(self._window, WINDOWS), range(FIRST_WINDOW, self._window))
        if (window := next((one for one in windows if one not in self._allocations), None)) is None:
            raise Refusal(f"more than {WINDOWS - FIRST_WINDOW} allocations at once")
        state = np.zeros(memory.size, np.uint8)
        pointers = memory.ctypes.data, state.ctypes.data
        address = self._runtime.add_region(self._device, window, *pointers, memory.size, is_mapped)
        self._window, self._names[window] = window + 1, name
        self._allocations[window] = Allocation(name, memory, address, window, state, is_mapped)
        return self._allocations[window]

    def _span(self, where: int | np.ndarray, size: int) -> "_Span":
        if isinstance(where, np.ndarray):
            if not where.flags.c_contiguous or where.nbytes < size:
                raise CudaError(f"a copy of {size} bytes needs a contiguous array of at least that size")
            return _Span(None, 0, where.reshape(-1).view(np.uint8)[:size], SET)
        if (allocation := self.allocation_at(where)) is None:
            raise CudaError(f"a copy or memset was given the address {where:#x}, which is not in the device's memory")
        start, length = where - allocation.address, allocation.bytes.size
        if not 0 <= start <= start + size <= length:
            raise CudaError(
                f"a copy or memset of {size} bytes at byte {start} of '{allocation.name}', which has {length}"
            )
        return _Span(allocation, start, allocation.bytes[start : start + size], allocation.state[start : start + size])

    def _begin(self, stream: Stream) -> tuple[RawOperation, list[Operation], np.ndarray]:
        concurrent = self._concurrent(stream)
        ranges = np.array([(one.first, one.last) for one in concurrent], np.uint32)
        if self._next_block > 2**31:
            raise Refusal("more than 2,147,483,648 blocks on one device")
        return RawOperation(self._device, ranges.ctypes.data, len(concurrent), self._next_block), concurrent, ranges

    def _transfer(
        self, name: str, move: Any, target: "_Span", source: "_Span | None", stream: Stream, host_waits: bool
    ) -> None:
        raw, concurrent, _ranges = self._begin(stream)
        for span in (source, target):
            if span and span.allocation:
                place = span.allocation.window, span.offset, span.bytes.size
                self._runtime.check_transfer(raw, *place, span is target, host_waits)
        move()
        self._collect(raw, [*concurrent, self._append(stream, name, 1)])
        if host_waits:
            self.synchronize(stream)

    def _run(self, launch: Launch, parameters: bytes, cooperative: bool, stream: Stream) -> None:
        kernel = launch.kernel
        raw, concurrent, _ranges = self._begin(stream)
        variables = np.array([one.address for one in kernel.module.variables.values()], np.uint64)
        counts = self._counts.setdefault(kernel, np.zeros((len(kernel.lines), len(Counts._fields)), np.uint64))
        raw.kernel = ctypes.addressof(ctypes.c_char.in_dll(kernel.module.library, kernel.table))
        raw.variables, raw.counts = variables.ctypes.data, counts.ctypes.data
        raw.parameters, raw.parameter_bytes = parameters, len(parameters)
        raw.grid, raw.block, raw.dynamic_shared = (*launch.grid, 1, 1)[:3], (*launch.block, 1, 1)[:3], launch.shared
        per_sm = kernel.blocks_per_sm(math.prod(launch.block), launch.shared)
        raw.resident_blocks, raw.seconds = max(self.multiprocessors, MOST_SMS) * per_sm, self.time_limit
        raw.gives_up = self.gives_up
        barrier = self.allocate("the grid's barrier", 8) if cooperative else None
        if barrier:
            barrier.mark(True)
            raw.grid_barrier = barrier.address
        self._runtime.run_kernel(raw)
        if barrier:
            self.free(barrier)
        self._collect(raw, [*concurrent, self._append(stream, kernel.name, max(1, raw.started_blocks), launch)])

    def _collect(self, raw: RawOperation, operations: list[Operation]) -> None:
        """Keeps the findings of the last of these operations, and raises if it ended early."""
        for index in range(raw.finding_count):
            self._keep(raw.findings[index], operations)
        if raw.ending.kind == b"no_memory":
            raise MemoryError(f"the emulator ran out of memory in {operations[-1].name}")
        if raw.ending.kind == b"refusal":
            kernel = operations[-1].launch.kernel
            raise Refusal(kernel.module.refusals[raw.ending.buffer], str(kernel.lines[raw.ending.line]))
        if raw.ending.kind:
            raise KernelStopped(self._keep(raw.ending, operations))

    def _keep(self, raw: RawFinding, operations: list[Operation]) -> Finding:
        actor = _actor(operations, raw.block, raw.thread, raw.line, raw.access)
        finding = Finding(raw.kind.decode(), actor, offset=raw.offset, size=raw.size, buffer_bytes=raw.length, count=0)
        if raw.other_block:
            finding.other = _actor(operations, raw.other_block, raw.other_thread, raw.other_line, raw.other_access)
        finding.space = (raw.space or b"").decode()
        if finding.space in ("global", "shared"):
            names = self._names if finding.space == "global" else operations[-1].launch.kernel.shared_names
            finding.buffer = names[raw.buffer]
        lines = frozenset((one.operation, one.line) for one in (actor, finding.other) if one)
        kept = self._findings.setdefault((finding.kind, lines, finding.buffer), finding)
        kept.count += max(1, raw.count)
        return kept


class _Span(NamedTuple):
    """One side of a copy."""

    allocation: Allocation | None
    offset: int
    bytes: np.ndarray
    state: Any


def _sizes(kernel: Kernel, what: str, given: Sizes, limits: tuple[int, ...]) -> tuple[int, ...]:
    """Without the trailing ones, so that messages give threads in as many dimensions as the launch has."""
    sizes = [int(size) for size in np.atleast_1d(given)]
    if not 1 <= len(sizes) <= 3 or any(not 1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
        message = f"{kernel.name}: the {what} {tuple(sizes)} must be from (1, 1, 1) to {limits}"
        raise CudaError(message, errors.INVALID_CONFIGURATION)
    while sizes[1:] and sizes[-1] == 1:
        sizes.pop()
    return tuple(sizes)


def _actor(operations: list[Operation], block: int, thread: int, line: int, access: bytes | None) -> Actor:
    operation = next(one for one in operations if one.first <= block <= one.last)
    actor = Actor(operation.name, operation.stream, access=(access or b"").decode())
    if (launch := operation.launch) is None:
        return actor
    return actor._replace(
        block=_coordinates(block - operation.first, launch.grid),
        thread=_coordinates(thread, launch.block),
        line=launch.kernel.lines[line] if line >= 0 else None,
    )


def _coordinates(index: int, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """A lane that a partial warp lacks lies beyond the last dimension."""
    return (index,) if len(sizes) == 1 else (index % sizes[0], *_coordinates(index // sizes[0], sizes[1:]))
