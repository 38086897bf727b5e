"""Launches recorded with the memory that they start from, so that the emulator and a card can both replay them."""

import contextlib
import functools
import hashlib
import lzma
import os
import pickle
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernel_ladder import emulator


class Buffer(NamedTuple):
    address: int  # when it was recorded
    size: int
    pattern: bytes  # its content, which repeats if it is shorter than `size`
    set_runs: list[tuple[int, int]]
    symbol: str  # of a module's variable

    def content(self) -> np.ndarray:
        return np.resize(np.frombuffer(self.pattern, np.uint8), self.size)


class Recording(NamedTuple):
    name: str
    ptx: str
    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    cooperative: bool
    arguments: list[bytes]
    buffers: list[Buffer]
    tools: tuple[str, ...] = ()  # what to run it under on the card: see on_card.py

    def relocated(self, data: bytes | np.ndarray, addresses: list[int], back: bool = False) -> np.ndarray:
        """With each pointer to a recorded buffer moved to that buffer's new address, or back from it."""
        moved = np.frombuffer(data, np.uint8).copy()
        words = moved[: moved.size // 8 * 8].view(np.uint64)
        before = words.copy()
        for buffer, address in zip(self.buffers, addresses, strict=True):
            old, new = (address, buffer.address) if back else (buffer.address, address)
            words[(before >= old) & (before <= old + buffer.size)] += np.uint64((new - old) % 2**64)
        return moved


def read_archive(path: Path) -> list[Recording]:
    recordings: list[Recording] = pickle.loads(lzma.decompress(path.read_bytes()))
    return recordings


def built(source: str, folder: Path) -> Path:
    """The library of this C source, which is kept in `folder`."""
    included = (emulator.RUNTIME_FOLDER / name for name in [*re.findall(r'#include "(.*)"', source), "program.h"])
    text = source + "".join(path.read_text() for path in included)
    library = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        own = library.with_suffix(f".{os.getpid()}.c")
        own.write_text(source)
        subprocess.run(emulator.compile_command(own, own.with_suffix(".so")), check=True)
        own.with_suffix(".so").rename(library)
    return library


@functools.cache
def built_module(ptx: str, folder: Path) -> Path:
    return built(emulator.translate(ptx), folder)


def built_runtime(folder: Path) -> Path:
    return built(emulator.RUNTIME_SOURCE.read_text(), folder)


class Recorder(emulator.Emulator):
    """Gives `keep` the first launch of each kernel. Load modules from `module_for`, so that it knows their PTX."""

    def __init__(self, folder: Path, keep: Callable[[Recording], None], **options: Any) -> None:
        super().__init__(built_runtime(folder), **options)
        self._folder, self._on_recording = folder, keep
        self._ptx: dict[str, str] = {}
        self._seen: set[emulator.Kernel] = set()

    def module_for(self, ptx: str) -> Path:
        library = built_module(ptx, self._folder)
        self._ptx[str(library)] = ptx
        return library

    def _run(self, launch: Any, parameters: bytes, cooperative: bool, stream: emulator.Stream) -> None:
        kernel = launch.kernel
        if kernel not in self._seen:
            self._seen.add(kernel)
            symbols = {allocation: symbol for symbol, allocation in kernel.module.variables.items()}
            words = np.frombuffer(parameters[: len(parameters) // 8 * 8], np.uint64).tolist()
            reached = dict.fromkeys([*filter(None, map(self.allocation_at, words)), *symbols])
            buffers = [
                Buffer(one.address, one.bytes.size, one.bytes.tobytes(), runs(one.is_set()), symbols.get(one, ""))
                for one in reached
            ]
            arguments = [parameters[offset : offset + size] for offset, size in kernel.parameters]
            ptx = self._ptx[kernel.module.library._name]
            self._on_recording(
                Recording(
                    kernel.name,
                    ptx,
                    kernel.symbol,
                    launch.grid,
                    launch.block,
                    launch.shared,
                    cooperative,
                    arguments,
                    buffers,
                )
            )
        super()._run(launch, parameters, cooperative, stream)


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def emulate(recording: Recording, folder: Path) -> tuple[emulator.Emulator, list[emulator.Allocation]]:
    """Replays a launch. Returns the emulator, with its findings and counts, and the buffers afterwards."""
    gpu = emulator.Emulator(built_runtime(folder), time_limit=20)
    module = gpu.load(built_module(recording.ptx, folder))
    allocations = [
        module.variables[buffer.symbol] if buffer.symbol else gpu.allocate(f"buffer {number}", buffer.size)
        for number, buffer in enumerate(recording.buffers)
    ]
    addresses = [allocation.address for allocation in allocations]
    for allocation, buffer in zip(allocations, recording.buffers, strict=True):
        content = recording.relocated(buffer.content(), addresses)
        for start, stop in buffer.set_runs:
            gpu.copy(allocation.address + start, content[start:stop], stop - start, host_waits=True)
    kernel = module.kernels[recording.symbol]
    kernel.max_dynamic_shared = emulator.MAX_SHARED
    parameters = kernel.pack([recording.relocated(one, addresses).tobytes() for one in recording.arguments])
    with contextlib.suppress(emulator.KernelStopped):  # It is among the findings.
        gpu.launch(kernel, recording.grid, recording.block, parameters, recording.shared, None, recording.cooperative)
    for allocation in allocations:
        allocation.bytes[:] = recording.relocated(allocation.bytes, addresses, back=True)
    return gpu, allocations
