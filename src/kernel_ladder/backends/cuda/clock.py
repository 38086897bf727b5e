"""The GPU's clock, cache flush and digest, built on the kernels in harness.ptx, and the ceilings that it measures."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from kernel_ladder.backends.cuda.driver import allocate, bindings, checked, pinned_bytes

# Enough for some hundreds of launches from Python. It is also the most work on the host that a held sample can hide.
HOLD_LIMIT_NS = 2_000_000
THREADS = 256
U64 = ctypes.c_uint64
ROUNDS = 256
TRANSFER_BYTES = 32 << 20


def new_event() -> Any:
    return checked(bindings.cuEventCreate(0))


def elapsed_ms(start: Any, stop: Any) -> float:
    return float(checked(bindings.cuEventElapsedTime(start, stop)))


class Instruments:
    """All of it is queued on `stream`. The legacy default stream, 0, waits for every stream that we hand out."""

    def __init__(
        self, multiprocessors: int, cache_bytes: int, stream: int, nothing: Callable[[], Any] = lambda: None
    ) -> None:
        """`nothing` is a call that launches nothing, by the route that the timed work takes."""
        self.stream, self.blocks = stream, 8 * multiprocessors
        module = checked(bindings.cuModuleLoadData(Path(__file__).with_name("harness.ptx").read_bytes() + b"\0"))
        self._empty = self.launcher(module, "empty", (), 1, 1)
        self._hold = self.launcher(module, "hold", (U64, U64), 1, 1)
        self._flush = self.launcher(module, "flush", (U64, U64), self.blocks, THREADS)
        self._digest = self.launcher(module, "digest", (U64, U64, U64), self.blocks, THREADS)
        self.eviction_bytes = 4 * cache_bytes
        self._eviction, self._total = self._zeros(self.eviction_bytes), allocate(8)
        self._released = pinned_bytes(4).view(np.uint32)
        self._flag = int(checked(bindings.cuMemHostGetDevicePointer(self._released.ctypes.data, 0)))
        self._start, self._stop = new_event(), new_event()
        self._context = checked(bindings.cuCtxGetCurrent())
        self._fence = checked(bindings.cuEventCreate(int(bindings.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        self._nothing = nothing
        # Two events around no work are this far apart. That is the clock's time, not the work's.
        self.overhead_ms = self._least_ms = self._around_nothing_ms()

    def calibrate(self) -> None:
        """Other processes on the GPU add up to 0.7 µs to the overhead. It only ever falls, so no variant gains here."""
        excess_ms = max(0.0, self._least_ms - self._around_nothing_ms())
        self.overhead_ms, self._least_ms = self.overhead_ms - excess_ms, self._least_ms - excess_ms

    def time(self, work: Callable[[], None], hold: bool) -> float:
        return max(self._between_events(work, hold) - self.overhead_ms, 1e-6)

    def run_fenced(self, work: Callable[[], None]) -> None:
        """Queue `work` so that, whichever streams it uses, it lies between what `stream` did before and does next."""
        checked(bindings.cuEventRecord(self._fence, self.stream))
        checked(bindings.cuCtxWaitEvent(self._context, self._fence))
        work()
        checked(bindings.cuCtxRecordEvent(self._context, self._fence))
        checked(bindings.cuStreamWaitEvent(self.stream, self._fence, 0))

    def floor_ms(self) -> float:
        return median(self.time(self._empty, hold=True) for _ in range(9))

    def flush_cache(self) -> None:
        self._flush(self._eviction, self.eviction_bytes // 16)

    def read_gb_s(self) -> float:
        """The rate of reading memory of which nothing is cached, which the true bandwidth cannot be below."""
        size = self.eviction_bytes // 2
        cold = self._zeros(size)
        times = []
        for _ in range(3):
            self.flush_cache()
            times.append(self._between_events(lambda: self._flush(cold, size // 16), hold=True))
        checked(bindings.cuMemFree(cold))
        return size / min(times) / 1e6

    def digest(self, address: int, nbytes: int) -> str:
        total = np.zeros(1, np.uint64)
        checked(bindings.cuMemsetD8Async(self._total, 0, 8, self.stream))
        self._digest(address, nbytes, self._total)
        checked(bindings.cuMemcpyDtoHAsync(total.ctypes.data, self._total, 8, self.stream))
        checked(bindings.cuStreamSynchronize(self.stream))
        return f"{int(total[0]):016x}"

    def launcher(self, module: Any, name: str, types: tuple, blocks: int, threads: int) -> Callable[..., None]:
        function = checked(bindings.cuModuleGetFunction(module, f"harness_{name}".encode()))

        def launch(*arguments: Any) -> None:
            packed = (arguments, types) if types else 0
            checked(bindings.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, self.stream, packed, 0))

        return launch

    def _around_nothing_ms(self) -> float:
        return min(self._between_events(self._nothing, hold=True) for _ in range(9))

    def _between_events(self, work: Callable[[], None], hold: bool) -> float:
        if hold:
            self._released[0] = 0
            self._hold(self._flag, HOLD_LIMIT_NS)
        else:
            checked(bindings.cuCtxSynchronize())
        try:
            checked(bindings.cuEventRecord(self._start, self.stream))
            work()
            checked(bindings.cuEventRecord(self._stop, self.stream))
        finally:
            self._released[0] = 1
        checked(bindings.cuCtxSynchronize())
        return elapsed_ms(self._start, self._stop)

    def _zeros(self, nbytes: int) -> int:
        address = allocate(nbytes)
        checked(bindings.cuMemsetD8Async(address, 0, nbytes, self.stream))
        return address


def copy_rates(clock: Instruments) -> dict[str, float]:
    size, stream = max(2 * clock.eviction_bytes, TRANSFER_BYTES), clock.stream
    source, target, pinned = allocate(size), allocate(size), pinned_bytes(TRANSFER_BYTES)
    host = pinned.ctypes.data
    copies = {
        "copy_gb_s": (2 * size, lambda: bindings.cuMemcpyDtoDAsync(target, source, size, stream)),
        "upload_gb_s": (pinned.size, lambda: bindings.cuMemcpyHtoDAsync(target, host, pinned.size, stream)),
        "download_gb_s": (pinned.size, lambda: bindings.cuMemcpyDtoHAsync(host, target, pinned.size, stream)),
    }
    rates = {name: _per_second(clock, amount, copy) for name, (amount, copy) in copies.items()}
    for address in (source, target):
        checked(bindings.cuMemFree(address))
    return rates


def arithmetic_rates(clock: Instruments, built: Path, has_tensor_cores: bool) -> dict[str, float]:
    module, sink = checked(bindings.cuModuleLoadData(built.read_bytes())), allocate(4)

    def rate(precision: str, flops_a_round: int) -> float:
        types = ctypes.c_uint64, ctypes.c_float, ctypes.c_int
        launch = clock.launcher(module, f"{precision}_rate", types, clock.blocks, THREADS)
        return _per_second(clock, ROUNDS * flops_a_round, lambda: launch(sink, 0.5, ROUNDS))

    threads = clock.blocks * THREADS
    rates = {"fp32_gflops": rate("fp32", threads * 256 * 2)}
    if has_tensor_cores:
        rates["fp16_gflops"] = rate("fp16", threads // 32 * 8 * 2 * 16**3)
    checked(bindings.cuMemFree(sink))
    return rates


def _per_second(clock: Instruments, amount: float, work: Callable[[], Any]) -> float:
    """In thousands of millions."""
    return amount / min(clock.time(lambda: checked(work() or (0,)), hold=True) for _ in range(4)) / 1e6
