"""Running what a Recorder noted, on any addresses and any stream, with as little as possible done for each call."""

import threading
from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np

from kernel_ladder.arrays import round_up
from kernel_ladder.backends.cuda.driver import bindings, checked, encode_tensor_map
from kernel_ladder.backends.device import Buffer
from kernel_ladder.errors import Unsupported, VariantError
from kernel_ladder.operators.recording import (
    MAP_MARK,
    OFFSET_BITS,
    STAND_IN,
    CopyStep,
    FillStep,
    KernelStep,
    Recorder,
    SolveStep,
)

BUFFER_ALIGNMENT, ARGUMENT_ALIGNMENT = 512, 128
KEPT_MAPS = 256
PER_THREAD_STREAM = 2  # CU_STREAM_PER_THREAD
Place = tuple[int, int]  # which of a call's addresses, and the bytes from there
Step = Callable[[list[int], Any], None]  # takes a call's addresses and its stream


class Replay:
    """A call's addresses are those of the `given` buffers, and then that of `workspace_bytes` for all the others."""

    def __init__(self, recorder: Recorder, given: Sequence[Buffer | None]) -> None:
        self._recorder, self._gpu, self._lock = recorder, recorder.gpu, threading.Lock()
        self._context, self._stream = int(recorder.gpu.context), bindings.CUstream(0)
        self._places = {buffer.address: (index, 0) for index, buffer in enumerate(given) if buffer is not None}
        self.workspace_bytes, zeroed_bytes = 0, 0
        for buffer in sorted(recorder.buffers, key=lambda buffer: buffer.role != "prepared"):
            if buffer.address not in self._places:
                if buffer.role == "input":
                    raise Unsupported(f"this variant cannot be an operator: {buffer.name!r} is none of the inputs")
                self._places[buffer.address] = len(given), self.workspace_bytes
                self.workspace_bytes += round_up(max(buffer.nbytes, 1), BUFFER_ALIGNMENT)
                zeroed_bytes = self.workspace_bytes if buffer.role == "prepared" else zeroed_bytes
        makers: dict[type, Any] = {
            KernelStep: self._kernel,
            SolveStep: self._solve,
            FillStep: self._fill,
            CopyStep: self._copy,
        }
        self._steps: list[Step] = [makers[type(step)](step) for step in recorder.steps]
        if zeroed_bytes:
            self._steps.insert(0, _filling((len(given), 0), 0, zeroed_bytes))

    def run(self, addresses: list[int], stream: int) -> None:
        if int(bindings.cuCtxGetCurrent()[1]) != self._context:  # Another GPU's, or none in a new thread.
            with self._gpu.current():
                return self.run(addresses, stream)
        with self._lock:  # The steps' arguments are rewritten in place. The driver copies them at each launch.
            if int(self._stream) != stream:
                self._stream = bindings.CUstream(stream)
            for step in self._steps:
                step(addresses, self._stream)

    def _place(self, stand_in: int) -> Place:
        index, start = self._places[stand_in >> OFFSET_BITS << OFFSET_BITS]
        return index, start + stand_in % (1 << OFFSET_BITS)

    def _kernel(self, step: KernelStep) -> Step:
        packed = b"".join(value.ljust(round_up(len(value), ARGUMENT_ALIGNMENT), b"\0") for value in step.arguments)
        room = np.zeros(len(packed) + ARGUMENT_ALIGNMENT, np.uint8)
        memory = room[-room.ctypes.data % ARGUMENT_ALIGNMENT :][: len(packed)]
        memory[:] = np.frombuffer(packed, np.uint8)
        starts = np.cumsum([0, *(round_up(len(value), ARGUMENT_ALIGNMENT) for value in step.arguments)])
        table = (starts + memory.ctypes.data).astype(np.uint64)
        words, pointers, maps = memory.data.cast("Q"), [], []
        for at, word in enumerate(words):
            if packed.startswith(MAP_MARK, 8 * at + 8):
                maps.append(self._tensor_map(memory[8 * at :][:128], *self._recorder.maps[word - STAND_IN]))
            elif word >> OFFSET_BITS << OFFSET_BITS in self._places:
                pointers.append((at, *self._place(word)))
        function, config, arguments, launch = step.function, step.config, table.ctypes.data, bindings.cuLaunchKernelEx

        def run(addresses: list[int], stream: Any, _keep: Any = table) -> None:
            for at, index, offset in pointers:
                words[at] = addresses[index] + offset
            for move in maps:
                move(addresses)
            config.hStream = stream
            (status,) = launch(config, function, arguments, 0)
            if status:
                raise VariantError(f"{step.name}: the driver refused the launch: {status.name}")

        return run

    def _tensor_map(self, memory: np.ndarray, buffer: Buffer, options: tuple[Any, ...]) -> Callable[[list[int]], None]:
        """A function that points the map in `memory` at a call's address. The first call encodes it."""
        (index, offset), start = self._place(buffer.address), options[4] * buffer.dtype.itemsize
        in_place, slot = bindings.CUtensorMap(_ptr=memory.ctypes.data), memory.data

        @lru_cache(KEPT_MAPS)  # PyTorch's allocator hands out the same few addresses again and again.
        def map_at(address: int) -> bytes:
            if slot[8 : 8 + len(MAP_MARK)] == MAP_MARK:
                real = copy(buffer)
                real.address = address
                return encode_tensor_map(real, *options)
            checked(bindings.cuTensorMapReplaceAddress(in_place, address + start))
            return bytes(slot)

        def move(addresses: list[int]) -> None:
            slot[:] = map_at(addresses[index] + offset)

        return move

    def _solve(self, step: SolveStep) -> Step:
        """It launches on its thread's default stream, which is made to follow the call's stream, and to lead back."""
        values, function = list(step.arguments), step.function
        is_stand_in = [
            one.pointer and value >= STAND_IN for one, value in zip(function.signature.parameters, values, strict=True)
        ]
        pointers = [(at, *self._place(value)) for at, value in enumerate(values) if is_stand_in[at]]
        with self._gpu.current():
            event = checked(bindings.cuEventCreate(int(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        own = bindings.CUstream(PER_THREAD_STREAM)

        def follow(leader: Any, follower: Any) -> None:
            checked(bindings.cuEventRecord(event, leader))
            checked(bindings.cuStreamWaitEvent(follower, event, 0))

        def run(addresses: list[int], stream: Any) -> None:
            for at, index, offset in pointers:
                values[at] = addresses[index] + offset
            follow(stream, own)
            function.raw(*values)
            follow(own, stream)
            function.raise_last_error()

        return run

    def _fill(self, step: FillStep) -> Step:
        return _filling(self._place(step.address), step.byte, step.nbytes)

    def _copy(self, step: CopyStep) -> Step:
        (to, to_offset), (source, source_offset) = self._place(step.address), self._place(step.source)
        return lambda addresses, stream: checked(
            bindings.cuMemcpyDtoDAsync(
                addresses[to] + to_offset, addresses[source] + source_offset, step.nbytes, stream
            )
        )


def _filling(place: Place, byte: int, nbytes: int) -> Step:
    index, offset = place
    return lambda addresses, stream: checked(bindings.cuMemsetD8Async(addresses[index] + offset, byte, nbytes, stream))
