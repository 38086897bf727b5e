"""An OpenCL device opened for one variant: its program, queues, event clock and facts. An FPGA is one too."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from kernel_ladder.backends.build import define_flags, fairly_blamed
from kernel_ladder.backends.cpu import CpuDevice
from kernel_ladder.backends.cuda.cards import gpu_conditions
from kernel_ladder.backends.device import Device, Pointer
from kernel_ladder.backends.extras import package_versions
from kernel_ladder.backends.opencl.choice import all_devices, find_nvidia_gpu, is_fpga, kind_of
from kernel_ladder.backends.opencl.memory import OpenclBuffer, Region
from kernel_ladder.backends.opencl.program import (
    OPENCL_FLAGS,
    OpenclKernel,
    build_program,
    build_to_fit,
    program_signatures,
    whole_source,
)
from kernel_ladder.backends.signature import Signature, find_signature
from kernel_ladder.config import DeviceConfig
from kernel_ladder.errors import InputError, Unsupported
from kernel_ladder.variant.spec import VariantSpec

# For a GPU whose last cache OpenCL does not report: as large as any on sale.
USUAL_EVICTION_BYTES = 256 << 20
LAUNCH_GAP_MS = 1.0  # more than queueing a few commands and waking up after them takes
NEWER_RUNTIME = (
    "install a newer OpenCL runtime: for a CPU, pocl-cpu from conda-forge, "
    "with OCL_ICD_VENDORS set to that environment's etc/OpenCL/vendors"
)


class OpenclDevice(Device):
    buffer_class = OpenclBuffer

    def __init__(self, spec: VariantSpec, config: DeviceConfig, name: str, hardware: Any) -> None:
        self.name, self.kind, self._hardware = name, kind_of(hardware), hardware
        super().__init__(spec, config)
        self.max_group_size: int = hardware.max_work_group_size
        self.local_bytes: int = hardware.local_mem_size
        self.multiprocessors: int = hardware.max_compute_units
        self.alignment: int = hardware.mem_base_addr_align // 8
        self.context = cl.Context([hardware])
        self._queues: list[Any] = []
        self.queue = self.stream()
        self._first_events: dict[Any, Any] = {}  # by queue, since the clock started
        self._last_events: dict[Any, Any] = {}
        self._host = CpuDevice(spec, config)
        is_nvidia = self.kind == "gpu" and "NVIDIA" in hardware.vendor
        self._pci_address, self._limits = find_nvidia_gpu(hardware.name) if is_nvidia else (None, None)

    def build(self) -> None:
        if self.spec.source is None:
            return
        with fairly_blamed(
            lambda: build_program(self.context, "kernel void nothing() {}", OPENCL_FLAGS), NEWER_RUNTIME
        ):
            program, self.spec = build_to_fit(self.context, self.spec)
        self._programs = {str(self.spec.defines): self._described(program, self.spec)}

    # For variants

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> OpenclKernel:
        spec = self.spec.with_defines(defines or {})
        if str(spec.defines) not in self._programs:
            self._programs[str(spec.defines)] = self._described(self._build(spec), spec)
        program, signatures = self._programs[str(spec.defines)]
        return OpenclKernel(self, program, find_signature(signatures, name, "kernel"))

    def local(self, count: int, dtype: DTypeLike) -> Pointer:
        """The argument for a `local` pointer: `count` elements for each work-group."""
        return Region.of(cl.LocalMemory(count * np.dtype(dtype).itemsize), np.dtype(dtype))

    def stream(self) -> Any:
        """Another queue. Queues do not wait for one another."""
        self._queues.append(cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE))
        return self._queues[-1]

    @contextmanager
    def on(self, queue: Any) -> Iterator[None]:
        """Send the launches and copies in this block to `queue`."""
        previous, self.queue = self.queue, queue
        try:
            yield
        finally:
            self.queue = previous

    # For the harness

    def track(self, event: Any) -> None:
        """Put a command that was just queued on the clock."""
        self._first_events.setdefault(self.queue, event)
        self._last_events[self.queue] = event

    def time(self, work: Callable[[], None], hold: bool = False) -> float:
        """With `hold`, from the start of the first command to the end of the last, on any queue, by their events.

        Events miss the host's work and a wait before the first command. So the host's clock times a run without
        `hold`, and also any run in which it sees much more than the events do.
        """
        if not hold:
            return super().time(work)
        self.synchronize()
        held = [self._run_harness("hold", 1)] if self.kind == "gpu" else []
        self._first_events, self._last_events = {}, {}
        started = perf_counter()
        work()
        self.synchronize()
        wall_ms = (perf_counter() - started) * 1e3 - _span_ms(held, held)
        return max(_span_ms(self._first_events.values(), self._last_events.values()), wall_ms - LAUNCH_GAP_MS, 1e-6)

    def synchronize(self) -> None:
        # All are started before any is awaited, since a kernel may be waiting for one on another queue.
        for queue in self._queues:
            queue.flush()
        for queue in self._queues:
            queue.finish()

    def release(self) -> None:
        super().release()
        del self._queues[1:]

    def flush_cache(self) -> None:
        if self.kind == "gpu":
            self._run_harness("flush", self._eviction.size // 16)
        elif self.kind == "cpu":
            self.synchronize()
            self._host.evict_cache()

    def free_bytes(self) -> int:
        unused = self._hardware.global_mem_size - sum(buffer.nbytes for buffer in self.buffers)
        return int(min(unused, self._hardware.max_mem_alloc_size) - 2 * (self.config.guard_bytes + self.alignment))

    def conditions(self) -> dict[str, Any]:
        return gpu_conditions(self._pci_address) if self._pci_address else {}

    def facts(self) -> dict[str, Any]:
        hardware = self._hardware
        facts = {
            "runtime": f"{hardware.platform.name}, {' '.join(hardware.platform.version.split()[:4])}",
            "runtime_device": hardware.name.strip(),
            "driver": hardware.driver_version,
            "compiler": hardware.opencl_c_version.strip(),
            "flags": " ".join(OPENCL_FLAGS + define_flags(self.spec)),
            "memory_bytes": hardware.global_mem_size,
            "max_threads_per_block": self.max_group_size,
            "max_shared_bytes": self.local_bytes,
            "pinned": self.spec.pinned,
            "libraries": package_versions("pyopencl"),
        }
        if self.kind == "cpu":
            facts = {**self._host.facts(), **facts, "threads": self.multiprocessors}
        elif self.kind == "gpu":
            facts |= {"multiprocessors": self.multiprocessors, "limits": self._limits}
        if self.kind in ("cpu", "gpu"):
            floors = [self.time(lambda: self._run_harness("empty", 1), hold=True) for _ in range(9)]
            facts["timer_floor_ms"] = median(floors)
        return facts

    def _build(self, spec: VariantSpec, epilogue: str = "") -> Any:
        return build_program(self.context, whole_source(spec) + epilogue, OPENCL_FLAGS + define_flags(spec))

    def _described(self, program: Any, spec: VariantSpec) -> tuple[Any, list[Signature]]:
        return program, program_signatures(program, lambda epilogue: self._build(spec, epilogue))

    @cached_property
    def _eviction(self) -> Any:
        size = 4 * self._limits["cache_bytes"] if self._limits else USUAL_EVICTION_BYTES
        size = min(size, self.free_bytes() // 4) >> 16 << 16 if self.kind == "gpu" else 16
        zeros = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        cl.enqueue_fill_buffer(self.queue, zeros, np.uint32(0), 0, size)
        return zeros

    @cached_property
    def _harness(self) -> dict[str, Any]:
        program = build_program(self.context, Path(__file__).with_name("harness.cl").read_text(), OPENCL_FLAGS)
        kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        for kernel in kernels.values():
            kernel.set_arg(0, self._eviction)
        return kernels

    def _run_harness(self, name: str, items: int) -> Any:
        event = cl.enqueue_nd_range_kernel(self.queue, self._harness[f"harness_{name}"], (items,), None)
        self.track(event)
        return event


def _span_ms(first_events: Iterable[Any], last_events: Iterable[Any]) -> float:
    start = min((event.profile.start for event in first_events), default=0)
    return (max((event.profile.end for event in last_events), default=0) - start) / 1e6


class FpgaDevice(OpenclDevice):
    def __init__(self, spec: VariantSpec, config: DeviceConfig, binary: Path | None) -> None:
        self._path = binary
        try:
            self._binary = binary.read_bytes() if binary else None
        except OSError as error:
            raise InputError(f"fpga_binary: {binary}: {error.strerror}") from None
        hardware = _choose(config.fpga_board, has_binary=binary is not None)
        super().__init__(spec, config, hardware.name.strip(), hardware)

    def build(self) -> None:
        if self._binary is None:
            super().build()
            return
        try:
            program = cl.Program(self.context, self.context.devices, [self._binary]).build()
        except cl.Error as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"fpga_binary: {self._path} is not a program for {self.name} ({cause})") from None
        self._programs = {str(self.spec.defines): (program, program_signatures(program, None))}

    def facts(self) -> dict[str, Any]:
        if self._binary is None:
            return super().facts()
        return {**super().facts(), "compiler": None, "flags": "", "binary_sha256": sha256(self._binary).hexdigest()}


def _choose(board: str | None, has_binary: bool) -> Any:
    """A board can only run a binary. The emulator runs source, and binaries that were made for it."""
    devices = [device for device in all_devices() if is_fpga(device)]
    boards = [device for device in devices if kind_of(device) == "fpga" and (board or "") in device.name]
    emulators = [device for device in devices if kind_of(device) == "emulator"]
    usable = boards + emulators if has_binary else emulators
    if usable:
        return usable[0]
    if boards:
        raise Unsupported(
            "a board runs only a bitstream; build the target fpga_bitstream, and set fpga_binary to it", "not_installed"
        )
    raise Unsupported(
        "no FPGA or Intel FPGA emulator was found; run: pip install 'kernel-ladder[fpga]' (284 MB)",
        "not_installed",
    )
