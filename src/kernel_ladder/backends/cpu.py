"""The CPU as a device: guarded host memory and the host's clock. C and the libraries share it."""

import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from statistics import median
from timeit import repeat
from typing import Any

import numpy as np
import psutil

from kernel_ladder.arrays import fill_bytes, host_digest
from kernel_ladder.backends.device import Buffer, Device, DeviceKind, Role
from kernel_ladder.config import DeviceConfig
from kernel_ladder.variant.spec import VariantSpec

CPUINFO = "/proc/cpuinfo"
ALIGNMENT = 64
FLUSH_BYTES = 64 << 20
CEILING_MS = 150  # of tries on several threads, where one that is late spoils a whole try
# No core does more than two 16-lane multiply-adds a cycle (four times that in 16-bit) at 6 GHz.
CORE_GFLOPS = 64 * 6.0


@cache
def cpu_name() -> str:
    """Arm's /proc/cpuinfo has only part numbers, which lscpu can name, and macOS has neither."""
    for command in (["cat", CPUINFO], ["lscpu"], ["sysctl", "machdep.cpu.brand_string"]):
        with suppress(OSError):
            printed = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"}).stdout
            if found := re.search(r"(?:model name|brand_string)\s*: *(\w.*)", printed, re.IGNORECASE):
                return found[1].strip()
    return platform.machine()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(config: DeviceConfig) -> int:
    """The threads that a parallel variant gets."""
    return config.cpu_threads or usable_cores()


def cpu_fingerprint(config: DeviceConfig) -> dict[str, Any]:
    return {"cpu": cpu_name(), "threads": thread_count(config)}


def warm_up() -> None:
    cpu_name(), _eviction()


def _pace_ms() -> float:
    """The time of a fixed loop. It grows as the core's clock falls, or as another guest uses that core."""
    return 1e3 * min(repeat(lambda: sum(i for i in range(1000)), number=1, repeat=3))


@cache
def _eviction() -> np.ndarray:
    return np.ones(FLUSH_BYTES, np.uint8)


@cache
def _empty_call() -> Callable[[], None]:
    function = ctypes.CDLL(None).labs
    function.restype, function.argtypes = None, [ctypes.c_void_p, ctypes.c_int]
    return partial(function, 0, 0)


class CpuBuffer(Buffer):
    """The device's copy and the host's are one array, so transfers are free."""

    def __init__(self, device: Device, name: str, role: Role, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(device, name, role, shape, dtype)
        guard_bytes = device.config.guard_bytes
        memory = np.empty(self.nbytes + 2 * guard_bytes + ALIGNMENT, np.uint8)
        start = guard_bytes + -(memory.ctypes.data + guard_bytes) % ALIGNMENT
        self._guards = memory[:start], memory[start + self.nbytes :]
        for guard in self._guards:
            guard[:] = self.guard(guard.size)
        self.host = memory[start : start + self.nbytes].view(dtype).reshape(shape)
        self.address = self.host.ctypes.data

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        pass

    def download(self, start: int = 0, stop: int | None = None) -> None:
        pass

    def copy_from(self, source: Buffer, start: int = 0, stop: int | None = None) -> None:
        """Copy rows of another buffer to the beginning of this one, as on a GPU."""
        rows = source.host[start:stop]
        self.host[: len(rows)] = rows

    def fill(self, byte: int) -> None:
        fill_bytes(self.host, byte)

    def digest(self) -> str:
        return host_digest(self.host)

    def guards_intact(self) -> bool:
        return all(np.array_equal(guard, self.guard(guard.size)) for guard in self._guards)


class CpuDevice(Device):
    kind: DeviceKind = "cpu"
    in_place = True
    buffer_class = CpuBuffer

    def __init__(self, spec: VariantSpec, config: DeviceConfig) -> None:
        super().__init__(spec, config)
        self.name = cpu_name()
        self.threads = thread_count(config) if spec.parallel else 1
        self._paces_ms: list[float] = []

    def facts(self) -> dict[str, Any]:
        return {
            "threads": self.threads,
            "cores": os.cpu_count(),
            "memory_bytes": psutil.virtual_memory().total,
            "timer_floor_ms": min(self.time(lambda: None) for _ in range(20)),
            "bound_gflops": 4 * CORE_GFLOPS * (os.cpu_count() or 1),
            **self.library_facts(),
        }

    def free_bytes(self) -> int:
        return int(psutil.virtual_memory().available)

    def synchronize(self) -> None:
        self.library.wait()

    def release(self) -> None:
        super().release()
        self._paces_ms.clear()

    def conditions(self) -> dict[str, Any]:
        paces_ms, self._paces_ms = self._paces_ms, []
        return {"pace_ms": round(median(paces_ms), 6)} if paces_ms else {}

    def flush_cache(self) -> None:
        if self.threads == 1:  # Several threads would slow the loop themselves, as they spin.
            self._paces_ms.append(_pace_ms())
        self.evict_cache()

    def evict_cache(self) -> None:
        _eviction().max()
        # The clock's own code and ctypes' come back, since fetching them would add 5 µs of noise to the sample.
        self.time(_empty_call())

    def ceilings(self) -> dict[str, float]:
        """A large copy and a BLAS product, on as many threads as this variant has."""

        def best_ms(work: Callable[[], Any]) -> float:
            times_ms: list[float] = []
            while len(times_ms) < 3 or sum(times_ms) < CEILING_MS * (self.threads > 1):
                times_ms.append(self.time(work))
            return min(times_ms)

        sources = np.array_split(_eviction(), self.threads)
        targets = [np.ones_like(source) for source in sources]
        with ThreadPoolExecutor(self.threads) as pool:
            copy_ms = best_ms(lambda: list(pool.map(np.copyto, targets, sources)))
        size = 512 if self.threads < 4 else 1536
        matrix = np.random.default_rng(0).random((size, size), np.float32)
        other, product = matrix.copy(), matrix.copy()
        product_ms = best_ms(lambda: np.matmul(matrix, other, out=product))
        return {"copy_gb_s": 2 * FLUSH_BYTES / copy_ms / 1e6, "fp32_gflops": 2 * size**3 / product_ms / 1e6}
