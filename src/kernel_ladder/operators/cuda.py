"""Recording a CUDA variant: its launches and tensor maps, or its `solve`."""

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from elftools.elf.elffile import ELFFile

from kernel_ladder.arrays import round_up
from kernel_ladder.backends.build import Built
from kernel_ladder.backends.c import load_library
from kernel_ladder.backends.cuda.driver import Card, bindings, checked, driver_version
from kernel_ladder.backends.cuda.gpu import GpuDevice
from kernel_ladder.backends.cuda.kernel import CheckedKernel, HostFunction, Launch, argument_bytes
from kernel_ladder.backends.cuda.nvcc import choose_target, find_kernel, has_solve
from kernel_ladder.backends.device import Buffer
from kernel_ladder.backends.signature import Parameter, Signature
from kernel_ladder.config import Config
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.operators.recording import NOTHING, Processor, RecordedFunction, Recorder, Step, has_variables
from kernel_ladder.variant.spec import VariantSpec

SOLVE_STREAMS = Path(__file__).with_name("solve_streams.cuh")
# Tensor map n is recorded as the number n, followed by this.
MAP_MARK = b"stands in for a tensor map".ljust(120, b".")
ARGUMENT_ALIGNMENT, KEPT_MAPS = 128, 256
LEGACY_STREAM, PER_THREAD_STREAM = bindings.CUstream(0), bindings.CUstream(2)


class Gpu(Processor):
    alignment = 32  # the most that a load or a tensor map asks of an address

    def __init__(self, config: Config, index: int) -> None:
        super().__init__(config)
        self.card = Card(index)
        self.name, self._index, self._context = self.card.name, index, int(self.card.context)
        self.target = choose_target(self.card.capability, config.build_capability, driver_version())

    def recorder(self, spec: VariantSpec) -> "GpuRecorder":
        return GpuRecorder(self, spec)

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(bindings.cuCtxPushCurrent(self.card.context))
        try:
            yield
        finally:
            checked(bindings.cuCtxPopCurrent())

    def is_current(self) -> bool:
        return int(bindings.cuCtxGetCurrent()[1]) == self._context

    def stream(self) -> Any:
        # torch.cuda.current_stream() would take as long as a launch.
        return _stream(torch._C._cuda_getCurrentRawStream(self._index))

    def is_capturing(self, stream: Any) -> bool:
        return stream is not LEGACY_STREAM and bool(checked(bindings.cuStreamIsCapturing(stream)))

    def _find(self, spec: VariantSpec, name: str) -> tuple[Built, Signature]:
        if has_solve(spec):
            wrapped = re.findall(
                r"^(?:KERNEL_LADDER_WRAP\(\s*|extern .* __wrap_)(\w+)", SOLVE_STREAMS.read_text(), re.M
            )
            linking = ["-Xlinker", ",".join(f"--wrap={name}" for name in wrapped), "-include", SOLVE_STREAMS.name]
            spec = replace(spec, flags=[*spec.flags, *linking], include=[*spec.include, str(SOLVE_STREAMS.parent)])
        return find_kernel(spec, self.target, self._config, name)

    def _open(self, path: Path) -> Any:
        if path.suffix == ".so":  # Its calls all pass through the legacy stream, so none overlap.
            return load_library(path)
        self.has_variables |= has_variables(path.read_bytes())
        return checked(bindings.cuModuleLoadData(path.read_bytes()))


@cache
def _stream(handle: int) -> Any:
    return bindings.CUstream(handle) if handle else LEGACY_STREAM


class GpuRecorder(Recorder):
    """Work on several streams is recorded in the order that it was queued."""

    def __init__(self, gpu: Gpu, spec: VariantSpec) -> None:
        super().__init__(gpu, spec)
        self.capability, self.multiprocessors = gpu.target.capability, gpu.card.multiprocessors
        self.cache_bytes, self.max_shared_bytes = gpu.card.cache_bytes, gpu.card.max_shared_bytes
        self.maps: list[tuple[Buffer, tuple[Any, ...], dict[str, Any]]] = []

    def kernel(self, name: str, defines: Mapping[str, Any] | None = None) -> Any:
        loaded, signature = self.processor.load(self.spec.with_defines(defines or {}), name)
        return (RecordedSolve if isinstance(loaded, ctypes.CDLL) else RecordedKernel)(self, loaded, signature)

    def tensor_map(self, buffer: Buffer, *arguments: Any, **options: Any) -> bytes:
        """A placeholder. The real one is encoded once a call gives the buffer an address."""
        self.maps.append((buffer, arguments, options))
        return (len(self.maps) - 1).to_bytes(8, "little") + MAP_MARK

    def graph(self, work: Callable[[], None]) -> Callable[[], None]:
        recorded = self.record(work)
        return lambda: self.steps.extend(recorded)

    def stream(self) -> Any:
        return SimpleNamespace(wait_for_event=lambda event: None, synchronize=lambda: None)

    def on(self, stream: Any) -> Any:
        return NOTHING

    def mark(self) -> None:
        pass

    @staticmethod
    def fill(stream: Any, address: int, byte: int, nbytes: int) -> None:
        checked(bindings.cuMemsetD8Async(address, byte, nbytes, stream))

    @staticmethod
    def copy(stream: Any, address: int, source: int, nbytes: int) -> None:
        checked(bindings.cuMemcpyDtoDAsync(address, source, nbytes, stream))


class RecordedKernel(CheckedKernel):
    def __init__(self, recorder: GpuRecorder, module: Any, signature: Signature) -> None:
        self._module = module
        function = checked(bindings.cuModuleGetFunction(module, signature.symbol.encode()))
        attributes = (
            bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        )
        static_shared, max_threads = (checked(bindings.cuFuncGetAttribute(one, function)) for one in attributes)
        super().__init__(recorder, signature, static_shared, max_threads)
        # Recordings for other shapes launch this function too, so its limit must never be lowered.
        self._shared_allowed = recorder.max_shared_bytes - static_shared

    def _module_handle(self) -> Any:
        return self._module

    def _bound(self, launch: Launch, arguments: Sequence[Any], late: list[Parameter]) -> Callable[..., None]:
        def note(*scalars: Any) -> None:
            values, steps = (*arguments, *scalars), self._device.steps
            self.signature.check(values)
            parts = [argument_bytes(*pair) for pair in zip(self.signature.parameters, values, strict=True)]
            # The harness checked a first kernel only on finished inputs, so it must not start early here.
            steps.append(self._step(launch if steps else launch._replace(dependent=False), parts))

        return note

    def _step(self, launch: Launch, parts: list[bytes]) -> Step:
        """Its values are the words of its arguments, and after them the address for each tensor map."""
        parts = [part.ljust(round_up(len(part), ARGUMENT_ALIGNMENT), b"\0") for part in parts]
        packed = b"".join(parts)
        slots = [mark.start() - 8 for mark in re.finditer(re.escape(MAP_MARK), packed)]
        maps = [self._device.maps[int.from_bytes(packed[at : at + 8], "little")] for at in slots]
        packed += b"".join(buffer.address.to_bytes(8, "little") for buffer, *_ in maps)
        room = np.zeros(len(packed) + ARGUMENT_ALIGNMENT, np.uint8)
        memory = room[-room.ctypes.data % ARGUMENT_ALIGNMENT :][: len(packed)]
        memory[:] = np.frombuffer(packed, np.uint8)
        table = (np.cumsum([0, *map(len, parts)]) + memory.ctypes.data).astype(np.uint64)
        words = memoryview(memory.data).cast("Q")
        moves = [
            (memory[at : at + 128].data, _map_at(memory[at : at + 128], *its_map), len(words) - len(maps) + number)
            for number, (at, its_map) in enumerate(zip(slots, maps, strict=True))
        ]
        function, config, arguments = self._handle(), self._config(launch), table.ctypes.data
        queue, name, last_stream = bindings.cuLaunchKernelEx, self.signature.name, None

        def run(stream: Any, _keep: Any = table) -> None:
            nonlocal last_stream
            for slot, map_at, at in moves:
                slot[:] = map_at(words[at])
            if stream is not last_stream:
                config.hStream = last_stream = stream
            (status,) = queue(config, function, arguments, 0)
            if status:
                raise VariantError(f"{name}: the driver refused the launch: {status.name}")

        return Step((id(self._module), name, launch, str([(one.shape, how) for one, *how in maps])), words, run)


def _map_at(
    slot: np.ndarray, buffer: Buffer, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Callable[[int], bytes]:
    """A function that gives the tensor map for a buffer's address. `slot` holds the last map, which is readdressed."""
    in_place, start = bindings.CUtensorMap(_ptr=slot.ctypes.data), options.get("start", 0) * buffer.dtype.itemsize

    @lru_cache(KEPT_MAPS)  # PyTorch's allocator hands out the same few addresses again and again.
    def map_at(address: int) -> bytes:
        if slot.data[8:] == MAP_MARK:
            real = copy(buffer)
            real.address = address
            return GpuDevice.tensor_map(real, *arguments, **options)
        checked(bindings.cuTensorMapReplaceAddress(in_place, address + start))
        return slot.tobytes()

    return map_at


class RecordedSolve(RecordedFunction):
    """A `solve` runs on the legacy default stream, as in the harness. For graphs, see solve_streams.cuh."""

    def __init__(self, recorder: GpuRecorder, library: ctypes.CDLL, signature: Signature) -> None:
        super().__init__(recorder, library, signature)
        self._raise_last_error = HostFunction(recorder, library, signature).raise_last_error
        self._makes_streams = _makes_streams(library._name)
        self._event = _event(recorder.processor)

    def _call(self, stream: Any, *values: Any) -> None:
        try:
            with self._ordered(stream) if self._makes_streams or stream is not LEGACY_STREAM else NOTHING:
                self.raw(*values)
        finally:  # The call that broke a capture is a better error than whatever failed after it.
            self._raise_last_error()

    @contextmanager
    def _ordered(self, stream: Any) -> Iterator[None]:
        """Puts the block's work after what `stream` has done so far, and before what it does next."""
        is_capturing = self._recorder.processor.is_capturing(stream)
        if self._makes_streams and is_capturing:
            raise Unsupported(f"{self.signature.place}: solve makes streams of its own, which a graph would miss")
        own = PER_THREAD_STREAM if is_capturing else LEGACY_STREAM
        self._follow(stream, own)
        self._library.kernel_ladder_capture(is_capturing)
        try:
            yield
        finally:
            self._library.kernel_ladder_capture(False)
            self._follow(own, stream)

    def _follow(self, leader: Any, follower: Any) -> None:
        if self._makes_streams:  # An event would miss its streams. The harness, too, synchronises around it.
            checked(bindings.cuCtxSynchronize())
        else:
            checked(bindings.cuEventRecord(self._event, leader))
            checked(bindings.cuStreamWaitEvent(follower, self._event, 0))


@cache
def _makes_streams(library: str) -> bool:
    """Whether it creates one through the driver, or through the runtime, whose calls solve_streams.cuh marks."""
    with Path(library).open("rb") as file:
        names: Any = ELFFile(file).get_section_by_name(".strtab")
        return bool(re.search(rb"(kernel_ladder_|cu|cuGreenCtx)StreamCreate", names.data()))


@cache
def _event(gpu: Gpu) -> Any:
    """One serves all of a variant's shapes, since its calls hold a lock."""
    return checked(bindings.cuEventCreate(int(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
