"""The GPU's clock, cache flush, digest and measured ceilings, built on the kernels in harness.cu."""

from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from kernel_ladder.backends.cuda.driver import cuda

HOLD_NS = 400_000
THREADS = 256


class Instruments:
    def __init__(self, cubin: Path, multiprocessors: int, cache_bytes: int) -> None:
        self._module = cuda.module_from_buffer(cubin.read_bytes())
        self._blocks = 8 * multiprocessors
        self._empty = self._launcher("empty", "", 1, 1)
        self._hold = self._launcher("hold", "Q", 1, 1)
        self._flush = self._launcher("flush", "PQ", self._blocks, THREADS)
        self._digest = self._launcher("digest", "PQP", self._blocks, THREADS)
        self._eviction_bytes = 4 * cache_bytes
        self._eviction = cuda.mem_alloc(self._eviction_bytes)
        cuda.memset_d8(int(self._eviction), 0, self._eviction_bytes)
        self._total = cuda.mem_alloc(8)
        self._start, self._stop = cuda.Event(), cuda.Event()
        # Two events with nothing between them are this far apart. That is the clock's time, not the work's.
        self.overhead_ms = min(self._between_events(lambda: None, hold=True) for _ in range(9))

    def time(self, work: Callable[[], None], hold: bool) -> float:
        return max(self._between_events(work, hold) - self.overhead_ms, 1e-6)

    def floor_ms(self) -> float:
        return median(self.time(self._empty, hold=True) for _ in range(9))

    def flush_cache(self) -> None:
        self._flush(int(self._eviction), self._eviction_bytes // 16)

    def digest(self, address: int, nbytes: int) -> str:
        total = np.zeros(1, np.uint64)
        cuda.memset_d8(int(self._total), 0, 8)
        self._digest(address, nbytes, int(self._total))
        cuda.memcpy_dtoh(total, int(self._total))
        return f"{int(total[0]):016x}"

    def ceilings(self) -> dict[str, float]:
        def per_second(amount: float, work: Callable[[], None]) -> float:
            return amount / min(self.time(work, hold=True) for _ in range(4)) / 1e6

        size, rounds, sink = 2 * self._eviction_bytes, 256, int(self._total)
        source, target = cuda.mem_alloc(size), cuda.mem_alloc(size)
        pinned = cuda.pagelocked_empty((min(size, 32 << 20),), np.uint8)
        fp32, fp16 = (self._launcher(name, "Pfi", self._blocks, THREADS) for name in ("fp32_rate", "fp16_rate"))
        threads = self._blocks * THREADS
        return {
            "copy_gb_s": per_second(2 * size, lambda: cuda.memcpy_dtod_async(int(target), int(source), size, None)),
            "upload_gb_s": per_second(pinned.size, lambda: cuda.memcpy_htod_async(int(target), pinned, None)),
            "download_gb_s": per_second(pinned.size, lambda: cuda.memcpy_dtoh_async(pinned, int(target), None)),
            "fp32_gflops": per_second(threads * rounds * 256 * 2, lambda: fp32(sink, 0.5, rounds)),
            "fp16_gflops": per_second(threads // 32 * rounds * 8 * 2 * 16**3, lambda: fp16(sink, 0.5, rounds)),
        }

    def _between_events(self, work: Callable[[], None], hold: bool) -> float:
        if hold:
            self._hold(HOLD_NS)
        else:
            cuda.Context.synchronize()
        # Both events are on the legacy default stream, so the second waits for every stream that we hand out.
        self._start.record()
        work()
        self._stop.record()
        cuda.Context.synchronize()
        return float(self._stop.time_since(self._start))

    def _launcher(self, name: str, layout: str, blocks: int, threads: int) -> Callable[..., None]:
        function = self._module.get_function(f"harness_{name}")
        function.prepare(layout)

        def launch(*arguments: Any) -> None:
            function.prepared_async_call((blocks, 1, 1), (threads, 1, 1), None, *arguments)

        return launch
